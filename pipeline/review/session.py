"""A review session. It saves each action to the corrections database, and reads all state back from there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock

from mfpipe.pipeline.base.errors import UsageError
from mfpipe.pipeline.results.correcting import Corrector
from mfpipe.pipeline.results.derive import recount_renamed_tracks, refit_classifier, update_results
from mfpipe.pipeline.results.records import Results
from mfpipe.pipeline.review.track_index import TrackIndex


class Session:
    """Any thread may call its methods."""

    def __init__(self, results: Results, reviewer: str = "") -> None:
        self.reviewer = reviewer
        """The name that the page starts with."""
        self.last_index = TrackIndex(results)
        """As of the last call of `get_index`. Frames are served from it, without waiting for a recount."""
        self._is_closed = False
        self._derivation_lock, self._action_lock = Lock(), Lock()
        self._refit_lock, self._recount_lock = Lock(), Lock()

    def get_index(self) -> TrackIndex:
        """Return the tracks at the latest revision, deriving the deployments that have changed."""
        with self._derivation_lock:
            return self._publish_results(self.last_index.results)

    def get_results(self) -> Results:
        return self.get_index().results

    def refit_classifier(self) -> None:
        """Give the tracks their new few-shot names. Other requests are served from the old ones meanwhile."""
        with self._refit_lock:
            previous = self.get_results()
            if (fitted := refit_classifier(previous)) is not previous:
                with self._derivation_lock:
                    self._publish_results(_copy_classifier(fitted, self.last_index.results))

    def recount_renamed_tracks(self) -> bool:
        """Bring the counts and the queue up to the few-shot names, and return whether they were behind."""
        with self._recount_lock:
            previous = self.get_results()
            if (counted := recount_renamed_tracks(previous)) is not previous:
                with self._derivation_lock:
                    self._publish_results(_copy_classifier(self.last_index.results, counted))
            return counted is not previous

    def get_complete_results(self) -> Results:
        """Return what a full derivation would give, waiting for the classifier and the recount."""
        self.refit_classifier()
        self.recount_renamed_tracks()
        return update_results(self.get_results())  # It has work only if an action was saved meanwhile.

    @contextmanager
    def begin_action(self, reviewer: str, needs_recount: bool) -> Iterator[tuple[Corrector, TrackIndex]]:
        """Yield a corrector and its index while no other action runs."""
        with self._action_lock:
            if self._is_closed:
                raise UsageError("The review has ended.")
            index = self.get_index() if needs_recount else self.last_index
            yield Corrector(index.results, reviewer, refit=False), index

    def close(self) -> None:
        """Wait for the current action. Later ones are refused, because the tables would lack them."""
        with self._action_lock:
            self._is_closed = True

    def _publish_results(self, results: Results) -> TrackIndex:
        results = update_results(results, refit=False)
        if results is not self.last_index.results:
            self.last_index = TrackIndex(results, self.last_index.version + 1)
        return self.last_index


def _copy_classifier(source: Results, target: Results) -> Results:
    return replace(target, few_shot=source.few_shot, track_vectors=source.track_vectors, only_batch=None)
