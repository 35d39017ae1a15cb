"""Fits the prices in `configs/hopper.json` to `bench.sweep`'s measurements. Run as `python -m bench.fit`.

To try a new kernel, add it to that file with a neighbour's prices, sweep and fit. One that is never chosen is dropped.
"""

import json
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
import typer
from torch import Tensor

from bench.sweep import MEASUREMENTS
from tritongemm.benchmark.case import Case
from tritongemm.policy.candidates import forms, priced
from tritongemm.policy.config import Config
from tritongemm.policy.cost import Demand, KernelPrices, Prices, times
from tritongemm.policy.menu import PATH, Menu, hopper_menu
from tritongemm.policy.target import TARGETS
from tritongemm.tuning.tasks import task_of

ROUNDS = 400
REGRET_WEIGHT, SUITE_WEIGHT, PULL = 6.0, 3.0, 0.3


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


def read_points(path: Path, menu: Menu) -> Points:
    rows = []
    groups = pd.read_csv(path, keep_default_na=False).groupby([*(field.name for field in fields(Case)), "bytes_per_us"])
    for number, (_, group) in enumerate(groups):
        first = group.iloc[:1].to_dict("records")[0]
        case = Case(**{field.name: first[field.name] for field in fields(Case)})
        problem, fusion = task_of(case)
        gpu = replace(TARGETS["sm90"], bytes_per_us=first["bytes_per_us"])
        measured = {Config(**json.loads(config)): us for config, us in zip(group.config, group.us, strict=True)}
        rows += [
            (number, menu.entries.index(form.entry), case.regime != "custom", measured[each.config], *each.demand)
            for form in forms(problem, gpu, menu)
            for each in priced(form, problem, fusion, gpu, menu.gpu)
            if each.config in measured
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


def main(measurements: Path = MEASUREMENTS, out: Path = PATH) -> None:
    menu = hopper_menu()
    points = read_points(measurements, menu)
    gpu, kernels = fit(points, menu)
    predicted = points.predicted(gpu, kernels)
    chosen = predicted == points.case_least(predicted)
    regret = (points.measured - points.case_least(points.measured))[chosen].expm1()
    print(f"{len(regret)} cases: the choice is {regret.mean():.1%} behind the fastest, and at worst {regret.max():.0%}")

    def named(names: tuple[str, ...], logarithms: Tensor) -> dict[str, float]:
        return {name: float(f"{price:.4g}") for name, price in zip(names, logarithms.exp().tolist(), strict=True)}

    defaults = {field.name: field.default for field in fields(Config)}
    lines = []
    for index in points.entry[chosen].unique().tolist():
        precision, config, _ = menu.entries[index]
        settings = {name: value for name, value in asdict(config).items() if value != defaults[name]}
        prices = named(KernelPrices._fields, kernels[index])
        lines.append(json.dumps({"precision": precision, "config": settings, "prices": prices}))
    out.write_text(f'{{"gpu": {json.dumps(named(Prices._fields, gpu))},\n"kernels": [\n' + ",\n".join(lines) + "\n]}\n")


if __name__ == "__main__":
    typer.run(main)
