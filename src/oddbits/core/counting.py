"""Counting and reporting of the unreadable samples of an input that is sampled."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from oddbits.core.errors import OddbitsError
from oddbits.core.kind import Chunk
from oddbits.core.progress import report_progress, warn
from oddbits.core.space import Array


@dataclass
class SampleCounter:
    """The number of samples so far, the number of unreadable ones, and the first error."""

    sample_count: int = 0
    error_count: int = 0
    first_error: str = ""

    def add_samples(self, ids: Array | Sequence[object], errors: Mapping[int, str]) -> None:
        """Count consecutive samples, whose `errors` are keyed by index into `ids`."""
        if errors and not self.error_count:
            self.first_error = f"first {ids[min(errors)]}: {errors[min(errors)]}"
        self.sample_count += len(ids)
        self.error_count += len(errors)

    def validate(self, name: str = "the data") -> None:
        """Raise `OddbitsError` unless a sample of the input `name` was readable."""
        if not self.sample_count:
            raise OddbitsError(f"there are no samples in {name}")
        if self.error_count == self.sample_count:
            raise OddbitsError(
                f"none of the {self.sample_count:,} samples could be read in {name}; "
                f"{self.first_error}"
            )

    def report_errors(self, name: str = "the data") -> None:
        """Call `validate`, and warn about the unreadable samples of training data."""
        self.validate(name)
        if self.error_count:
            warn(
                f"Left out {self.error_count:,} of {self.sample_count:,} samples as unreadable; "
                f"{self.first_error}"
            )


def track_training_chunks(chunks: Iterable[Chunk], total: int | None = None) -> Iterator[Chunk]:
    """Yield `chunks` and report progress towards `total`. Then report the unreadable samples."""
    counter = SampleCounter()
    for chunk in chunks:
        counter.add_samples(chunk.ids, chunk.errors)
        report_progress("reading", counter.sample_count, total)
        yield chunk
    counter.report_errors()
