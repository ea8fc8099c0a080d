"""The problems of benchmarks/physics at sizes that the simulator runs quickly."""

import re
import shutil
from pathlib import Path

PHYSICS = Path(__file__).resolve().parents[2] / "benchmarks" / "physics"

SIZES = {
    "advection": {"SIDE": 8},
    "broad_phase": {"SIDE": 4},
    "cloth": {"SIDE": 7, "SWEEPS": 2},
    "fem_forces": {"SIDE": 3, "POLAR_STEPS": 2},
    "fluid": {"SIDE": 12, "SWEEPS": 10},
    "granular_contacts": {"SIDE": 4},
    "implicit_elastic": {"SIDE": 3, "ITERATIONS": 8},
    "lattice_boltzmann": {"SIDE": 12},
    "multigrid": {"SIDE": 16, "LEVELS": 2},
    "particle_grid": {"SIDE": 4},
    "pressure_cg": {"SIDE": 4},
    "sph": {"SIDE": 4},
}


def tiny_problems(folder: Path, **sides: int) -> Path:
    shutil.copytree(PHYSICS, folder, dirs_exist_ok=True)
    for name, sizes in SIZES.items():
        text = (folder / f"{name}.py").read_text()
        for constant, value in (sizes | {"SIDE": sides.get(name, sizes["SIDE"])}).items():
            text, count = re.subn(rf"^{constant} = \d+", f"{constant} = {value}", text, flags=re.MULTILINE)
            assert count == 1, f"{name} has no {constant}"
        (folder / f"{name}.py").write_text(text)
    return folder
