"""Fits the prices in `configs/hopper.json` to `bench.sweep`'s measurements. Run as `python -m bench.fit`.

To try a new kernel, add it to that file with a neighbour's prices, sweep and fit. One timed and never needed goes.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
import typer
from torch import Tensor

from bench.sweep import MEASUREMENTS
from tritongemm.benchmark.case import Case
from tritongemm.benchmark.random_cases import random_cases
from tritongemm.benchmark.suite import builtin_suite, read_suite
from tritongemm.policy.choice import ranking
from tritongemm.policy.config import Config
from tritongemm.policy.cost import Demand, KernelPrices, Prices, times
from tritongemm.policy.menu import PATH, Entry, Menu, hopper_menu
from tritongemm.policy.target import TARGETS, Target
from tritongemm.tuning.tasks import task_of

ROUNDS, UNSWEPT = 400, 2000
REGRET_WEIGHT, SUITE_WEIGHT, PULL = 6.0, 3.0, 0.3


class Swept(NamedTuple):
    case: Case
    gpu: Target
    us: dict[Config, float]


class Points(NamedTuple):
    """One element for each measurement. Times are logarithms."""

    case: Tensor
    entry: Tensor
    in_suite: Tensor
    measured: Tensor
    demand: Demand

    def case_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.case)).index_add(0, self.case, values)[self.case]

    def case_least(self, values: Tensor) -> Tensor:
        return values.scatter_reduce(0, self.case, values, "amin", include_self=False)[self.case]

    def predicted(self, gpu: Tensor, kernels: Tensor) -> Tensor:
        total = times(self.demand, Prices(*gpu.exp()), KernelPrices(*kernels.exp()[self.entry].T)).total
        return torch.as_tensor(total).log()


def as_priced(config: Config) -> Config:
    """The model does not see the order of the tiles."""
    return replace(config, group_m=1)


def read_sweep(path: Path) -> Iterator[Swept]:
    groups = pd.read_csv(path, keep_default_na=False).groupby([*(field.name for field in fields(Case)), "bytes_per_us"])
    for _, group in groups:
        first = group.iloc[:1].to_dict("records")[0]
        yield Swept(
            Case(**{field.name: first[field.name] for field in fields(Case)}),
            replace(TARGETS["sm90"], bytes_per_us=first["bytes_per_us"]),
            {as_priced(Config(**json.loads(config))): us for config, us in zip(group.config, group.us, strict=True)},
        )


def points_of(sweep: list[Swept], menu: Menu) -> Points:
    rows, suite = [], read_suite(builtin_suite())
    for number, (case, gpu, measured) in enumerate(sweep):
        rows += [
            (number, menu.entries.index(each.form.entry), case in suite, us, *each.demand)
            for each in ranking(*task_of(case), gpu, menu)
            if (us := measured.get(as_priced(each.config)))
        ]
    number, entry, in_suite, us, *demand = torch.tensor(rows, dtype=torch.float64).T
    return Points(number.long(), entry.long(), in_suite.bool(), us.log(), Demand(*demand))


def loss(points: Points, predicted: Tensor, with_regret: bool) -> Tensor:
    """Mostly the errors between a case's fast configs, and what choosing by the predictions would lose."""
    behind = points.measured - points.case_least(points.measured)
    weight, error = torch.exp(-3 * behind) + 0.15, predicted - points.measured
    shared = points.case_sums(weight * error) / points.case_sums(weight)
    soft = torch.tensor(0.03, dtype=torch.float64)
    errors = (weight * (torch.hypot(error - shared, soft) + 0.4 * torch.hypot(error, soft))).sum()
    odds = torch.exp((points.case_least(predicted.detach()) - predicted) / 0.04)
    regret = odds / points.case_sums(odds) * behind * torch.where(points.in_suite, SUITE_WEIGHT, 1.0)
    return errors + with_regret * REGRET_WEIGHT * regret.sum()


def fit(points: Points, menu: Menu) -> tuple[Tensor, Tensor]:
    """The logarithms of the prices. They are pulled toward the menu's, which holds those that few points bear on."""
    starts = [torch.tensor(each).double().log() for each in (menu.gpu, [entry.prices for entry in menu.entries])]
    gpu, kernels = (start.clone().requires_grad_() for start in starts)
    optimizer = torch.optim.Adam([gpu, kernels], lr=0.05)
    slowing = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.04, ROUNDS)
    for number in range(ROUNDS):
        optimizer.zero_grad()
        drift = 3 * (gpu - starts[0]).square().sum() + (kernels - starts[1]).square().sum()
        (loss(points, points.predicted(gpu, kernels), number > ROUNDS // 2) + PULL * drift).backward()
        optimizer.step()
        slowing.step()
    return gpu.detach(), kernels.detach()


def repriced(menu: Menu, gpu: Tensor, kernels: Tensor) -> Menu:
    def rounded(logarithms: Tensor) -> list[float]:
        return [float(f"{price:.4g}") for price in logarithms.exp().tolist()]

    pairs = zip(menu.entries, kernels, strict=True)
    return Menu(
        Prices(*rounded(gpu)), tuple(entry._replace(prices=KernelPrices(*rounded(own))) for entry, own in pairs)
    )


def needed_elsewhere(menu: Menu, chosen: set[int]) -> Iterator[int]:
    """The entries that are clearly faster than all the chosen ones, for a case that the sweep has not drawn."""
    for number, case in enumerate(random_cases(UNSWEPT, seed=0)):
        problem, fusion = task_of(case)
        ranked = ranking(replace(problem, batch_invariant=number % 4 == 0), fusion, TARGETS["sm90"], menu)
        close = [
            menu.entries.index(each.form.entry) for each in ranked if each.times.total < 1.1 * ranked[0].times.total
        ]
        if close and chosen.isdisjoint(close):
            yield close[0]


def line_of(entry: Entry) -> str:
    defaults = {field.name: field.default for field in fields(Config)}
    settings = {name: value for name, value in asdict(entry.config).items() if value != defaults[name]}
    return json.dumps({"precision": entry.precision, "config": settings, "prices": entry.prices._asdict()})


def main(measurements: Path = MEASUREMENTS, out: Path = PATH) -> None:
    menu, sweep = hopper_menu(), list(read_sweep(measurements))
    points = points_of(sweep, menu)
    gpu, kernels = fit(points, menu)
    predicted = points.predicted(gpu, kernels)
    chosen = predicted == points.case_least(predicted)
    regret = (points.measured - points.case_least(points.measured))[chosen].expm1()
    print(f"{len(regret)} cases: the choice is {regret.mean():.1%} behind the fastest, and at worst {regret.max():.0%}")

    fitted = repriced(menu, gpu, kernels)
    untimed = set(range(len(menu.entries))) - set(points.entry.tolist())
    used = {*untimed, *points.entry[chosen].tolist()}
    kept = sorted({*used, *needed_elsewhere(fitted, used)})
    lines = ",\n".join(line_of(fitted.entries[index]) for index in kept)
    out.write_text(f'{{"gpu": {json.dumps(fitted.gpu._asdict())},\n"kernels": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    typer.run(main)
