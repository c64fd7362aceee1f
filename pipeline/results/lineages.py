"""The lineages of the taxa that a reviewer adds or edits."""

import re
from collections.abc import Iterable
from itertools import takewhile

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import RANKS, UNKNOWN, Lineage
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.taxonomy.fish_groups import CLASS_INDEX, convert_to_worms_class
from mfpipe.pipeline.taxonomy.names import clean_name, normalize_name
from mfpipe.pipeline.taxonomy.nomenclature import extract_binomial, parse_name
from mfpipe.pipeline.taxonomy.tree import NO_LINEAGE, Taxonomy, get_lineage_depth, truncate_lineage

_LATIN_ENDING = re.compile(r"([aeio]|[aeiouynp]s|um|[aeiy]x|[eo]r|on)$")
_VERNACULAR_WORDS = re.compile(
    r"\b(bait|bag|box|canister|cage|rope|line|frame|pole|diver|debris|litter|marine|sea|reef|rock|sand|coral"
    r"|kelp|weed|algae|sponge|turtle|whale|snake|shark|ray|eel|crab|lobster|wrasse|snapper|grouper|emperor"
    r"|\w*fish(es)?|other|small|large|big|giant|common|red|orange|yellow|green|blue|brown|black|white|grey|gray"
    r"|spotted|striped)\b"
)
_RANK_PATTERNS = {
    "family": r".*(idae|aceae)",
    "order": r".*(iformes|ales)",
    "": r".*(ea|oda|zoa|ata|ii|ei|inae|ini|phora|aria|ura|morpha|branchia|valvia|chaeta|fera|lia|ca|ida)",
    "genus": r".*",
}
"""The rank of a name of one word. The endings of "" are those of higher taxa of no fixed rank."""


def has_latin_form(name: str, is_listed: bool = False) -> bool:
    """Whether `name` is not a common name such as `Red snapper`. A listed binomial may have any ending."""
    key = normalize_name(name)
    return not _VERNACULAR_WORDS.search(key) and bool(
        is_listed or " " not in key or _LATIN_ENDING.search(key)
    )


def infer_rank(name: str) -> str:
    """Return the rank that the form of `name` implies, or "". A morphospecies is a species."""
    scientific_name, qualifier = parse_name(name)
    if not scientific_name or not has_latin_form(scientific_name):
        return ""
    if qualifier or " " in scientific_name:
        return "species"
    return next(rank for rank, pattern in _RANK_PATTERNS.items() if re.fullmatch(pattern, scientific_name))


def place_taxon(name: str, parent: Lineage, rank: str) -> Lineage:
    """Return the lineage of a taxon of `rank` within `parent`. A species also gets the taxon in its name.

    A name without a rank shares the lineage of `parent`.
    """
    lineage, depth = list(parent), get_lineage_depth(parent)
    if not rank:
        return parent
    if rank not in RANKS[depth:]:
        raise UsageError(f"{name} is a {rank}, so it cannot lie within {parent[depth - 1]}.")
    binomial, first_word = extract_binomial(name), parse_name(name).scientific_name.partition(" ")[0]
    if rank == "species" and (word_rank := "genus" if binomial else infer_rank(first_word)) in RANKS[depth:]:
        lineage[RANKS.index(word_rank)] = first_word
    lineage[RANKS.index(rank)] = name
    return tuple(lineage)


def infer_lineage(
    name: str, former_lineages: Iterable[Lineage], taxonomy: Taxonomy, given: Lineage = ()
) -> Lineage:
    """Return `given`, or the lineage of `name` or of its genus, or else one from the taxa that it replaces.

    A more exact name must not lower the counts of the ancestors. A new taxon therefore stays within the
    deepest taxon that contains all of `former_lineages`, at the ranks above those that are given.
    """
    lineage = given if any(given) else taxonomy.with_inferred_lineages([name]).get_lineage(name)
    if not any(lineage) and name not in (UNKNOWN, NOT_AN_ANIMAL) and (rank := infer_rank(name)):
        placed = place_taxon(name, NO_LINEAGE, rank)
    else:
        placed = lineage
    ranks = zip(*(former for former in former_lineages if any(former)), strict=True)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, ranks)]
    first_index = next((index for index, ancestor in enumerate(placed) if ancestor), 0)
    prefix = tuple(shared[: min(first_index, RANKS.index("genus"))])
    return (*prefix, *placed[len(prefix) :]) if any(prefix) else lineage


def get_reliable_lineage(taxon: str, is_reviewed: bool, taxonomy: Taxonomy) -> Lineage:
    """Return the ancestors of `taxon` that a new name for the same animal is assumed to keep.

    A model's order or family is often wrong for a species that it does not know, and a species that is
    renamed was misidentified. Both keep only their class.
    """
    lineage = taxonomy.get_lineage(taxon)
    return lineage if is_reviewed and not lineage[-1] else truncate_lineage(lineage, CLASS_INDEX + 1)


def validate_lineage(taxon: str, names: Iterable[str], taxonomy: Taxonomy) -> Lineage:
    """Return the lineage that a person typed, with blank ranks filled in from its known ancestors."""
    lineage = [clean_name(name) for name in names]
    if taxon in ("", UNKNOWN, NOT_AN_ANIMAL):
        raise UsageError(f"{taxon!r} is not a taxon, so it cannot have a lineage.")
    if len(lineage) != len(RANKS) or not any(lineage):
        raise UsageError(
            f"A lineage needs {len(RANKS)} entries, from kingdom to species, and one name or more."
        )
    if len(set(filter(None, lineage))) < sum(map(bool, lineage)):
        raise UsageError(f"The lineage of {taxon} has one name at two ranks.")
    depth = get_lineage_depth(tuple(lineage))
    if taxon in lineage[: depth - 1]:
        raise UsageError(f"The lineage of {taxon} must end at {taxon}, not at {lineage[depth - 1]}.")
    if lineage[CLASS_INDEX] not in taxonomy:
        lineage = list(convert_to_worms_class(tuple(lineage)))
    for index in reversed(range(depth)):
        name = lineage[index]
        if name != taxon and name in taxonomy:
            known = taxonomy.get_lineage(name)
            if get_lineage_depth(known) != index + 1:
                raise UsageError(f"{name} is a {taxonomy.get_rank(name)}, not a {RANKS[index]}.")
            # The known ancestors apply up to the first rank at which the person typed another.
            for above in reversed(range(index + 1)):
                if above < index and lineage[above] not in ("", known[above]):
                    break
                lineage[above] = known[above]
    return tuple(lineage)


def apply_lineage_edit(taxonomy: Taxonomy, taxon: str, lineage: Lineage) -> Taxonomy:
    """Give `taxon` this lineage. Taxa that share an ancestor with it move too, so the result is a tree."""

    def move_lineage(other: Lineage) -> Lineage:
        shared = [index + 1 for index, name in enumerate(lineage) if name and other[index] == name]
        return (*lineage[: shared[-1]], *other[shared[-1] :]) if shared else other

    return Taxonomy(
        {label: move_lineage(other) for label, other in taxonomy.lineages.items()} | {taxon: lineage}
    )
