"""Flows that do the work themselves, and start nothing else. Each checks a small sample, in place of a real source."""

from statistics import mean, stdev

from orchestrator import Context

MEASUREMENTS = {
    "PRVARIABLE": [10.02, 9.98, 10.01, 10.03, 9.97, 10.0, 9.99, 10.41],
    "PRATTRIBUTE": [2.0, 3.0, 1.0, 2.0, 2.0, 3.0, 1.0, 2.0],
}
INSPECTED_AND_FAILED = {"bearing": (1200, 6), "gearbox": (300, 9)}


def parametric(context: Context) -> None:
    sub_use_case = context.parameters.get("SubUseCase", "PRATTRIBUTE")
    *earlier, latest = MEASUREMENTS[sub_use_case]
    is_stable = abs(latest - mean(earlier)) <= 3 * stdev(earlier)
    report = context.log.info if is_stable else context.log.warning
    report("stable" if is_stable else "outside the control limits", sub_use_case=sub_use_case, latest=latest)


def inspection(context: Context) -> None:
    for product, (inspected, failed) in INSPECTED_AND_FAILED.items():
        context.log.info("failure rate", day=context.due_at.date(), product=product, rate=f"{failed / inspected:.1%}")
