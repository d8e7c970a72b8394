"""What a job may take, in time and in money."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

GRACE = 60
"""Seconds that a study gets to stop cleanly, before it is killed."""
_SLACK = 120
"""Seconds for noticing, and for machines to end."""


class Scaling(BaseModel):
    """The bounds that a launch file sets. The defaults stand for a cluster that has none."""

    model_config = ConfigDict(frozen=True)

    least_workers: int = 0
    most_workers: int = 0
    idle_seconds: float = 300


class JobLimits(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    seconds: float | None = Field(default=None, gt=0)
    max_cost: float | None = Field(default=None, gt=0)
    worker_price: float | None = Field(default=None, gt=0)
    """For an hour of one worker node."""
    head_price: float | None = Field(default=None, ge=0)
    """With none, the head counts as a worker, which errs on the safe side."""
    down: bool = False

    @model_validator(mode="after")
    def _price_the_cap(self) -> Self:
        if self.worker_price is None and (self.max_cost or self.head_price is not None):
            raise ValueError(
                "cost is counted in node-hours, so it needs --worker-price, or prices in the file"
            )
        return self

    def hourly(self, workers: int) -> float:
        """What the head and these workers cost an hour."""
        price = self.worker_price or 0.0
        return workers * price + (price if self.head_price is None else self.head_price)

    def reserve(self, scaling: Scaling, workers: int = 0) -> float:
        """The most that the nodes can cost between the word to stop and the last worker's end."""
        seconds = GRACE + _SLACK + (0 if self.down else scaling.idle_seconds)
        # The autoscaler may start every worker at the last moment.
        return self.hourly(max(workers, scaling.most_workers)) * seconds / 3600


class Meter:
    """Adds up node-hours at the stated prices, and says when the job must stop to stay within its limits."""

    def __init__(self, limits: JobLimits, scaling: Scaling) -> None:
        self._limits, self._scaling = limits, scaling
        self._seconds = 0.0
        self._workers = 0
        self.spent = 0.0

    def read(self, seconds: float, workers: int) -> str | None:
        """Note the workers that exist this long after the start. Return the reason to stop, if any."""
        limits = self._limits
        # Nobody saw when, since the last reading, a node came or went.
        self.spent += limits.hourly(max(workers, self._workers)) * (seconds - self._seconds) / 3600
        self._seconds, self._workers = seconds, workers
        if limits.seconds is not None and seconds >= limits.seconds:
            return "the deadline has come"
        reserve = limits.reserve(self._scaling, workers)
        if limits.max_cost is not None and self.spent + reserve >= limits.max_cost:
            return (
                f"the spending cap of {limits.max_cost:g} is reached: {self.spent:.2f} is spent, "
                f"and winding down may take {reserve:.2f}"
            )
        return None
