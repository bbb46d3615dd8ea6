"""Where a stage stands: which trials it still owes, and which can still win."""

from itertools import islice
from random import Random
from statistics import fmean

from vqa_ray.config import Job
from vqa_ray.errors import UserError
from vqa_ray.sweeps.records import Outcome, Records, State, Trial
from vqa_ray.sweeps.stage import Setting, Stage
from vqa_ray.sweeps.stopping import Curve

MOST_PROPOSALS = 1000
WORST_FIRST: tuple[State, ...] = "failed", "diverged", "stopped", "finished"


class Entry:
    """One setting, with a trial for each seed."""

    def __init__(self, stage: Stage, setting: Setting, records: Records) -> None:
        self.stage, self.setting, self.records = stage, setting, records
        self.trials: list[Trial] = []
        self.fault: str | None = None
        try:
            self.trials = [records.trial(stage.name, setting, n, stage.job(setting, n)) for n in range(stage.seeds)]
        except UserError as error:  # It does not go with the winners of the stages before.
            self.fault = str(error)

    @property
    def outcomes(self) -> dict[int, Outcome]:
        """By `Trial.repeat`."""
        known = self.records.outcomes
        return {trial.repeat: known[trial.id] for trial in self.trials if trial.id in known}

    @property
    def owed(self) -> list[Trial]:
        """With early termination, the other seeds wait to see that the first one finishes."""
        outcomes = self.outcomes
        waiting = self.stage.stops_early and not (0 in outcomes and outcomes[0].state == "finished")
        return [trial for trial in self.trials[: 1 if waiting else None] if trial.repeat not in outcomes]

    @property
    def state(self) -> State:
        return min((outcome.state for outcome in self.outcomes.values()), key=WORST_FIRST.index, default="failed")

    @property
    def cause(self) -> str | None:
        return next((outcome.cause for outcome in self.outcomes.values() if outcome.cause), self.fault)

    @property
    def scores(self) -> dict[int, float]:
        return {n: outcome.score for n, outcome in self.outcomes.items() if outcome.score is not None}

    @property
    def mean(self) -> float:
        """Of its scores, if it has any."""
        return fmean(self.scores.values())

    @property
    def merit(self) -> tuple[bool, bool, float]:
        """Higher is better. A setting with a score for every seed comes before any other."""
        scored = len(self.scores)
        return scored == self.stage.seeds, bool(scored), self.mean if scored else 0


class Board:
    def __init__(self, stage: Stage, records: Records) -> None:
        self.stage, self.records = stage, records
        settings = map(stage.named, records.proposals(stage.name)) if stage.searched else stage.planned()
        self.entries = [Entry(stage, setting, records) for setting in settings]
        self._queue = list(self.entries)
        if stage.stops_early:  # In a grid's own order each trial can be the best so far, and none would stop.
            Random(0).shuffle(self._queue)
        self._started: set[str] = set()
        self._proposals = stage.settings - len(self.entries)
        self._foreseen = stage.foreseen() if self._proposals else []

    @property
    def is_over(self) -> bool:
        return not (self._proposals or any(entry.owed for entry in self._queue))

    @property
    def ended(self) -> list[Trial]:
        return [trial for entry in self.entries for trial in entry.trials if trial.id in self.records.outcomes]

    @property
    def progress(self) -> int:
        """Of the stage's trials, how many have ended or will not be needed."""
        return sum(len(entry.outcomes) if entry.owed else self.stage.seeds for entry in self.entries)

    @property
    def curves(self) -> dict[str, Curve]:
        """Of the trials that early termination compares: those with the first seed."""
        firsts = [trial.id for trial in self.ended if not trial.repeat]
        return {trial: curve for trial in firsts if (curve := self.records.outcomes[trial].curve)}

    @property
    def ranked(self) -> list[Entry]:
        """The settings that owe no trial, best first. Of equals, the one that the space has first."""
        return sorted((entry for entry in self.entries if not entry.owed), key=lambda entry: entry.merit, reverse=True)

    @property
    def winner(self) -> Entry | None:
        return next((entry for entry in self.ranked if entry.scores), None)

    @property
    def winning_trial(self) -> Trial:
        """The winner's first seed, and not its luckiest."""
        assert self.winner
        return self.winner.trials[min(self.winner.scores)]

    def upcoming(self) -> list[Job]:
        """Jobs that between them have the `Job.preparation` of each trial that may yet run."""
        entries = [entry for entry in self.entries if entry.owed]
        entries += [Entry(self.stage, setting, self.records) for setting in self._foreseen]
        return [trial.job for entry in entries for trial in entry.trials]

    def next_trial(self) -> Trial | None:
        """One that can start now. There may be more when others have ended."""
        while True:
            self._queue = [entry for entry in self._queue if entry.owed]
            if trial := next((t for entry in self._queue for t in entry.owed if t.id not in self._started), None):
                self._started.add(trial.id)
                return trial
            if not self._proposals:
                return None
            self._propose()

    def _propose(self) -> None:
        from vqa_ray.sweeps.search import proposals  # A grid has no need to import Optuna.

        worst = min((score for entry in self.entries for score in entry.scores.values()), default=0)
        tried = [(e.setting.values, None if e.owed else e.mean if e.scores else worst) for e in self.entries]
        known = {entry.setting.name for entry in self.entries}
        keys, rng = self.stage.early, Random(len(tried))
        ready = [{key: setting.values[key] for key in keys} for setting in self._foreseen]
        for values in islice(proposals(self.stage, tried), MOST_PROPOSALS if ready else 0):
            is_ready = {key: values[key] for key in keys} in ready
            setting = self.stage.named(values if is_ready else values | rng.choice(ready))
            if setting.name not in known and not (entry := Entry(self.stage, setting, self.records)).fault:
                self.entries.append(entry)
                self._queue.append(entry)
                self.records.keep_proposals(self.stage.name, [entry.setting.values for entry in self.entries])
                self._proposals -= 1
                return
        self._proposals = 0
