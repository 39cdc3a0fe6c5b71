"""What the run.json files of several runs say together: when, how and by what they were trained."""

from dataclasses import dataclass
from datetime import datetime

from reprotrain.runs.run_json import LayoutSummary, Provenance, RunRecord, Traffic


@dataclass(frozen=True)
class RunRecords:
    """The records of an experiment's runs, of which there may be none."""

    each: tuple[RunRecord, ...]

    @property
    def provenances(self) -> list[Provenance]:
        """The code, libraries and hardware of each process that trained or replayed a run."""
        return [provenance for record in self.each for provenance in record.provenances]

    @property
    def codes(self) -> dict[str, str]:
        """What each version of the training code did, such as "began, resumed", by fingerprint.

        The text is empty where one version trained every run in one go.
        """
        roles: dict[str, dict[str, None]] = {}
        for provenance in self.provenances:
            roles.setdefault(provenance.code, {})[provenance.role] = None
        is_plain = [*roles.values()] == [{"began": None}]
        return {code: "" if is_plain else ", ".join(done) for code, done in roles.items()}

    @property
    def layouts(self) -> list[LayoutSummary]:
        """How each run was laid out on its machine, where its trainer says so."""
        return [record.layout for record in self.each if record.layout]

    @property
    def finished_at(self) -> datetime | None:
        """When the last of the runs finished, if that is known."""
        return max(filter(None, (record.finished_at for record in self.each)), default=None)

    @property
    def training_seconds(self) -> float:
        """The time that all the runs trained for together."""
        return sum(record.training_seconds for record in self.each)

    @property
    def traffic(self) -> Traffic:
        """What all the runs sent between workers."""
        return sum((record.traffic for record in self.each), Traffic())
