"""The taxon names that a reviewer can assign, with completion and detection of misspellings."""

import re
from collections.abc import Iterable

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.base.records import UNKNOWN, Lineage
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.store.corrections import NOT_AN_ANIMAL
from mfpipe.pipeline.taxonomy.lookup import Query, look_up_taxa
from mfpipe.pipeline.taxonomy.names import NameIndex, clean_name, normalize_name
from mfpipe.pipeline.taxonomy.tree import get_lineage_depth
from mfpipe.pipeline.taxonomy.worms import UnreachableError, WormsClient

MAX_NAME_LENGTH = 200


class TaxonNames:
    """The taxa of the model, the taxonomy, the species list and the corrections, and `extra_names`."""

    def __init__(self, results: Results, extra_names: Iterable[str] = ()) -> None:
        self.taxonomy = taxonomy = results.taxonomy
        in_use = [UNKNOWN, NOT_AN_ANIMAL, *results.track_table["taxon"].unique(), *extra_names]
        labels = [
            *filter(None, results.context.model.labels),
            *taxonomy.list_names(),
            *results.survey.species_list,
        ]
        self._taxa = {name: name for name in in_use}
        for label in labels:
            self._taxa.setdefault(label, taxonomy.get_taxon(label))
        self._index = NameIndex(self._taxa)

    def find_taxon(self, text: str) -> str | None:
        """Return the known taxon that `text` is a spelling of."""
        name = self._index.resolve(text)
        return name and self._taxa[name]

    def find_similar(self, text: str) -> list[str]:
        """Return the known taxa of which `text` may be a misspelling."""
        return list(dict.fromkeys(self._taxa[name] for name in self._index.find_similar(text)))

    def complete_name(self, text: str, max_count: int = 8) -> list[str]:
        """Return the exact match, followed by the taxa whose words start like those of `text` ("das ret")."""
        key = normalize_name(text)
        pattern = re.compile(r"\b" + r".*?\b".join(map(re.escape, key.split()[:5])))
        matches = sorted(
            (match.string != key, match.start(), -get_lineage_depth(self.taxonomy.get_lineage(taxon)), taxon)
            for name, taxon in self._taxa.items()
            if (match := pattern.search(normalize_name(name)))
        )
        return list(dict.fromkeys(match[-1] for match in matches))[:max_count]

    def resolve_taxon(self, text: str, is_new: bool) -> str:
        """Return the name to store. Raise `UsageError` for a likely misspelling, unless `is_new` is set."""
        name = clean_name(text)
        if len(name) > MAX_NAME_LENGTH:
            raise UsageError(f"A name may have {MAX_NAME_LENGTH} characters at most.")
        if taxon := self.find_taxon(name):
            return taxon
        if not is_new and (similar := self.find_similar(name)):
            raise UsageError(f"{name!r} is not a known name. Did you mean {' or '.join(similar)}?")
        return name

    def look_up_lineage(self, name: str) -> Lineage:
        """Return the lineage that WoRMS has for `name`, in this run's classification, or else ()."""
        client = WormsClient()
        (result,) = look_up_taxa([Query(name)], client)
        if not any(result.lineage) and client.error_message:
            raise UnreachableError(f"WoRMS cannot be reached ({client.error_message}).")
        if name in self.taxonomy or not any(result.lineage):
            return result.lineage if any(result.lineage) else ()
        return self.taxonomy.with_lineages({name: result.lineage}).get_lineage(name)
