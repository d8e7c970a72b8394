"""A run on a simulated clock, with the real schedule and dispatcher. A job takes as long as was estimated."""

import heapq
from dataclasses import dataclass, field, replace
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks.sleeping_workers import report_of
from search.deciding.rule import Look, Rule, looks
from search.placement.allocation import Needs, Request, allocate
from search.placement.groups import Placement
from search.planning.design import Design
from search.running import dispatcher as dispatching
from search.scheduling.schedule import Schedule
from search.study import load_study
from search.vocabulary import Place
from search.workers.backend import JobReport, Rules

_ALL_CACHED = SimpleNamespace(
    backlog=0,
    outstanding=0,
    lacking_recipes=(),
    request=lambda trial: True,
    take=lambda most: None,
    gather=lambda recipes, texts: {},
)


@dataclass
class Run:
    workers: int
    groups: list = field(default_factory=list)
    """Each one's place, and the settings of its trials."""
    seconds: float = 0.0

    def sizes(self, **settings):
        """Of the groups on GPUs whose first trial has these settings."""
        return [len(own) for place, own in self.groups if place.gpu and settings.items() <= own[0].items()]


def simulate(study, node, **options):
    design = Design.of(load_study(study), gpu=True)
    request, needs, schedule = Request(**options), Needs.of(design), Schedule(design, {})
    allocation = allocate(request, [node], needs)
    placement = Placement(request, allocation, needs)
    rules = Rules(design.study.metrics[0], False, None, 60, allocation.threads, allocation.gpus)
    # Ray fills one GPU before the next.
    on_each = allocation.workers // node.gpus
    idle = [Place(str(worker // on_each), node.cards[0]) for worker in range(allocation.workers)]
    idle += [Place()] * allocation.cpu_workers
    run, running, order = Run(allocation.workers), [], count()
    clock = SimpleNamespace(monotonic=lambda: run.seconds)
    with patch.object(dispatching, "time", clock), patch.object(Rule, "look", _undecided):
        dispatcher = dispatching.Dispatcher(schedule, rules, placement, _ALL_CACHED, id, print)
        while not schedule.is_over:
            for place in list(idle):
                if job := dispatcher.next_job(place, allocation.workers):
                    idle.remove(place)
                    heapq.heappush(running, (dispatcher._running[id(job)].ends, next(order), place, job))
            run.seconds, _, place, job = heapq.heappop(running)
            idle.insert(0, place)
            report = JobReport()
            for group, inputs in zip(dispatcher._running[id(job)].groups, job.groups, strict=True):
                run.groups.append((place, [each.trial.setup.values for each in group.members]))
                seconds = group.seconds(gpu=place.gpu is not None)
                report.groups += report_of(replace(job, groups=[inputs]), 0, seconds).groups
            dispatcher.release(job)
            dispatcher.finish(dispatcher.accept(job, report, lambda *_: True))
    return run


def _undecided(rule, own, other, repeats):
    """So `decide` runs every round."""
    return Look(repeats, next((each for each in looks(rule.decide) if each > repeats), None))
