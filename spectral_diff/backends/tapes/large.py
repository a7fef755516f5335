"""The sweep of large blocks, on BLAS."""

import numpy as np
from numpy.typing import NDArray

from spectral_diff.backends.tapes import tape
from spectral_diff.backends.tapes.frame import Frame
from spectral_diff.backends.tapes.plan import Plan, Step, Swept
from spectral_diff.engine.arrays import power
from spectral_diff.engine.basis import adjoint, product
from spectral_diff.engine.matrices import stacked, unstacked
from spectral_diff.engine.pool import checkpoint


def sweep(plan: Plan, frame: Frame, same: NDArray | None, seeds: list[NDArray]) -> Swept:
    """`same` (n, m, B) takes an observation to the image with its values."""
    _, width, blocks = seeds[0].shape
    registers = {i: unstacked(stacked(seed).copy()) for i, seed in enumerate(seeds, 1)}
    covariance = unstacked(np.zeros((blocks, width, width)))
    peak = np.zeros(blocks)
    for step in map(Step._make, plan.steps.tolist()):
        checkpoint()
        source = registers[int(step.source)]
        if step.kind == tape.WATCH:
            peak = np.fmax(peak, step.coefficient**2 * power(source).max(axis=(0, 1)))
        elif step.kind == tape.NOISE:
            loadings = step.coefficient * source
            covariance = _sum(product(adjoint(loadings), loadings), covariance)
        else:
            added = _mapped(step, source, plan, frame, same)
            if step.base:
                base = registers[int(step.base)]
                added = _sum(added, base if step.kept == 1 else step.kept * base)
            registers[int(step.target)] = added

    results = []
    for register, scale, observed in plan.results:
        values = len(frame.g if observed else frame.lam)
        results.append(
            scale * registers[register] if register else np.zeros((values, width, blocks))
        )
    return Swept(results, covariance, peak)


def _sum(fresh: NDArray, other: NDArray) -> NDArray:
    """In place of the first, if its type allows."""
    return np.add(fresh, other, out=fresh if np.can_cast(other.dtype, fresh.dtype) else None)


def _mapped(step: Step, source: NDArray, plan: Plan, frame: Frame, same: NDArray | None) -> NDArray:
    c = step.coefficient
    match step.kind:
        case tape.SCALE:
            return c * source
        case tape.SHRINK:
            return source * (c * frame.jacobian(step.level2))
        case tape.REST:
            return source * (c * step.level2 / (frame.lam + step.level2))[:, None]
        case tape.SOLVE | tape.SOLVE_AT_LEVEL:
            return frame.solved(c * source, step.a, step.b, step.level2 or None)
        case tape.SPECTRAL:
            return frame.spectral(plan.functions[int(step.a)], c * source)
        case tape.OBSERVE:
            return c * frame.A(source)
        case tape.ADJOINT:
            return frame.At(c * source)
    assert same is not None
    return product(same if step.kind == tape.AS_IMAGE else adjoint(same), c * source)
