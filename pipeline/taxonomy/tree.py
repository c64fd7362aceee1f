"""The seven-rank tree that a set of labels spans."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mfpipe.pipeline.base.records import RANKS, Lineage
from mfpipe.pipeline.taxonomy.fish_groups import (
    CLASS_INDEX,
    ELASMOBRANCH_LINEAGE,
    INFRACLASSES,
    ORDER_INDEX,
    convert_to_worms_class,
    get_infraclass,
)
from mfpipe.pipeline.taxonomy.names import NameIndex
from mfpipe.pipeline.taxonomy.nomenclature import extract_binomial, parse_name

NO_LINEAGE: Lineage = ("",) * len(RANKS)


def get_lineage_depth(lineage: Lineage) -> int:
    """The number of ranks from the root to the taxon, blank ones included."""
    return max((index + 1 for index, name in enumerate(lineage) if name), default=0)


def truncate_lineage(lineage: Lineage, depth: int) -> Lineage:
    return (*lineage[:depth], *NO_LINEAGE[depth:])


def _complete_lineages(lineages: Mapping[str, Lineage], references: Iterable[Lineage]) -> dict[str, Lineage]:
    """Fill the ranks above each lineage's first name from a longer lineage that has the same name."""

    def get_first_index(lineage: Lineage) -> int:
        return next(index for index, name in enumerate(lineage) if name)

    if all(lineage[0] for lineage in lineages.values()):
        return dict(lineages)
    prefixes: dict[tuple[int, str], Lineage] = {}
    completed = {}
    for lineage in sorted([*references, *lineages.values()], key=get_first_index):
        first_index = get_first_index(lineage)
        prefix = prefixes.get((first_index, lineage[first_index]), lineage[:first_index])
        completed[lineage] = (*prefix, *lineage[first_index:])
        for index in range(first_index, len(lineage)):
            prefixes.setdefault((index, lineage[index]), completed[lineage][:index])
    return {label: completed[lineage] for label, lineage in lineages.items()}


class Taxonomy:
    """Lineages by label. Ancestors can be looked up too, and any spelling that `NameIndex` resolves."""

    def __init__(self, lineages: Mapping[str, Sequence[str]] | None = None) -> None:
        self.lineages = _complete_lineages(
            {label: tuple(lineage) for label, lineage in (lineages or {}).items() if any(lineage)}, ()
        )
        ancestors = {
            name: truncate_lineage(lineage, index + 1)
            for lineage in self.lineages.values()
            for index, name in enumerate(lineage)
            if name
        }
        self._lineage_by_name = ancestors | self.lineages
        self._label_counts = Counter(self.lineages.values())
        self._resolved_names: dict[str, str] = {}
        self._enclosing_taxa: dict[str, list[str]] = {}

    def __or__(self, other: Taxonomy) -> Taxonomy:
        """The union. For a label in both, `other` takes precedence at the ranks that it covers."""
        return Taxonomy(_complete_lineages(self.lineages | other.lineages, self.lineages.values()))

    def __contains__(self, name: str) -> bool:
        return self._resolve_name(name) in self._lineage_by_name

    def with_lineages(self, lineages: Mapping[str, Lineage]) -> Taxonomy:
        """Add the names that have no lineage yet, each below its deepest ancestor that is already known.

        Checklists follow other classifications, so their higher ranks yield to this taxonomy's.
        """
        added = {}
        for name, lineage in lineages.items():
            if name not in self:
                added[name] = self._attach_lineage(lineage)
        return Taxonomy(self.lineages | added) if added else self

    def with_inferred_lineages(self, names: Iterable[str]) -> Taxonomy:
        """Add each name without a lineage that is a species or morphospecies of a known taxon."""
        return self.with_lineages({name: self._infer_lineage(name) for name in names if name not in self})

    def list_names(self) -> list[str]:
        """Every label and every ancestor."""
        return sorted(self._lineage_by_name)

    def find_missing(self, names: Iterable[str]) -> list[str]:
        return sorted({name for name in names if name not in self})

    def get_lineage(self, name: str) -> Lineage:
        return self._lineage_by_name.get(self._resolve_name(name), NO_LINEAGE)

    def get_rank(self, name: str) -> str:
        """The deepest of RANKS that `name` has, or "" if it has no lineage."""
        depth = get_lineage_depth(self.get_lineage(name))
        return RANKS[depth - 1] if depth else ""

    def get_taxon(self, label: str) -> str:
        """The name to report for a label.

        That is its scientific name ("Teleostei" for "fish"), unless this would merge it with another label
        or hide that it is narrower than its deepest rank: "Psolus sp. 1" and "Selachii" are kept.
        """
        label = self._resolve_name(label)
        lineage = self.get_lineage(label)
        is_common_name = label[:1].islower() and self._label_counts[lineage] == 1
        return lineage[get_lineage_depth(lineage) - 1] if is_common_name else label

    def get_enclosing_taxa(self, name: str) -> list[str]:
        """Every taxon whose count includes an animal called `name`, from the kingdom down to `name`."""
        if name not in self._enclosing_taxa:
            lineage = self.get_lineage(name)
            infraclass = get_infraclass(lineage)
            if infraclass in self.lineages:
                lineage = (*lineage[:ORDER_INDEX], infraclass, *lineage[ORDER_INDEX:])
            ancestors = dict.fromkeys(ancestor for ancestor in lineage if ancestor and ancestor != name)
            self._enclosing_taxa[name] = [*ancestors, name]
        return self._enclosing_taxa[name].copy()

    def contains(self, ancestor: str, name: str) -> bool:
        """Whether `name` is `ancestor` or lies below it."""
        if ancestor == name:
            return True
        if ancestor in INFRACLASSES and ancestor in self.lineages:
            return get_infraclass(self.get_lineage(name)) == ancestor
        lineage = self.get_lineage(ancestor)
        index = get_lineage_depth(lineage) - 1
        return index >= 0 and self.get_taxon(ancestor) == lineage[index] == self.get_lineage(name)[index]

    def compute_distances(self, rows: Sequence[str], columns: Sequence[str]) -> NDArray[np.int64]:
        """The path length between every pair, in steps of one rank. All names need lineages."""
        a = np.array([self.get_lineage(name) for name in rows], dtype=str).reshape(-1, 1, len(RANKS))
        b = np.array([self.get_lineage(name) for name in columns], dtype=str).reshape(1, -1, len(RANKS))
        depths = np.arange(1, len(RANKS) + 1)
        is_named_a, is_named_b = a != "", b != ""
        # A blank rank is no conflict, but two different names end the shared path, even above a homonym.
        is_compatible = np.logical_and.accumulate((a == b) | ~is_named_a | ~is_named_b, axis=-1)
        shared_depth = (depths * (is_compatible & is_named_a & (a == b))).max(axis=-1)
        distances = (depths * is_named_a).max(axis=-1) + (depths * is_named_b).max(axis=-1) - 2 * shared_depth
        return distances + 2 * self._mask_other_infraclass(rows, columns)

    def _mask_other_infraclass(self, rows: Sequence[str], columns: Sequence[str]) -> NDArray[np.bool_]:
        """Pairs such as Selachii and a ray, which differ although the seven ranks do not show it."""
        a, b = (
            np.array(
                [n if n in INFRACLASSES else get_infraclass(self.get_lineage(n)) for n in names], dtype=str
            )
            for names in (rows, columns)
        )
        has_infraclass_label = (a == np.array(rows, dtype=str))[:, None] | (b == np.array(columns, dtype=str))
        return has_infraclass_label & (a != "")[:, None] & (b != "") & (a[:, None] != b)

    @cached_property
    def _name_index(self) -> NameIndex:
        return NameIndex([*self.lineages, *self._lineage_by_name])

    def _resolve_name(self, name: str) -> str:
        if name in self._lineage_by_name or not isinstance(name, str):
            return name
        if name not in self._resolved_names:
            self._resolved_names[name] = self._name_index.resolve(name) or name
        return self._resolved_names[name]

    def _attach_lineage(self, lineage: Lineage) -> Lineage:
        for index in reversed(range(len(RANKS))):
            if index == CLASS_INDEX and lineage[index] not in self:
                lineage = convert_to_worms_class(lineage)
            known_lineage = self.get_lineage(lineage[index]) if lineage[index] else NO_LINEAGE
            if get_lineage_depth(known_lineage) == index + 1:
                prefix = (
                    known or own for known, own in zip(known_lineage[: index + 1], lineage, strict=False)
                )
                return (*prefix, *lineage[index + 1 :])
        return lineage

    def _infer_lineage(self, name: str) -> Lineage:
        if name in INFRACLASSES:
            return ELASMOBRANCH_LINEAGE
        binomial = extract_binomial(name)
        if not binomial:
            return self.get_lineage(parse_name(name).scientific_name)
        genus = binomial.partition(" ")[0]
        return (*self.get_lineage(genus)[:-1], binomial) if self.get_rank(genus) == "genus" else NO_LINEAGE
