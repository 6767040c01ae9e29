"""Audit the warm step of a user's script."""

from pathlib import Path

from msgspec.structs import replace

from ..compile.targets import target, unmet_need
from ..errors import UsageError
from ..gate.schema.audits import Findings
from ..rules.cluster import Cluster
from ..run.compiled import Recipe
from ..run.step_run import StepRun
from ..script.process import run_script
from ..script.request import ScriptRequest
from ..timing.lock import GpuLock
from .auditing import estimate_run
from .search.whole_model import Progress


def audit_script(
    program: str,
    is_module: bool,
    argv: list[str],
    cluster: Cluster,
    simulated: str | None,
    baselines: Path,
    progress: Progress,
) -> Findings:
    """Run the script on the `simulated` GPU, or else on a real one if there is one."""
    name = simulated or ("sm_90" if unmet_need("cuda") else "cuda")
    if need := unmet_need(name):
        raise UsageError(f"a script needs a GPU, real or simulated, and {need}")
    request = ScriptRequest(program, tuple(argv), name, is_module, cluster=cluster)
    result = run_script(request, progress)
    run = StepRun(Recipe(run_script, target(name), GpuLock(), baselines=baselines), result)
    findings = estimate_run(run)
    (step,) = findings.steps
    assert step.whole is not None
    title = f"step of one rank of {cluster.gpus}" if cluster.gpus > 1 else step.name
    step = replace(step, name=title, whole=replace(step.whole, batch=result.batch))
    # A guess within the step is among its caveats already.
    in_step = {each.partition(" took ")[2] for each in result.counted.caveats} - {""}
    notes = (each for each in result.notes if each.partition(" took ")[2] not in in_step)
    return replace(findings, subject=program, steps=(step,), notes=tuple(notes))
