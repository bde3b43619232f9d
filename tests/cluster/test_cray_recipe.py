"""docs/recipes/cray, through the stand-ins for Torque, aprun and Shifter, with real modules and MPICH."""

import json
from pathlib import Path

from tests.cluster.helpers import LEAVE_TOGETHER, printed
from tests.standins.site import PbsSite

RECIPE = Path(__file__).parents[2] / "docs/recipes/cray"
JOB, SITE = ((RECIPE / name).read_text() for name in ("tensorhop.yaml", "sites.yaml"))
MODULES = ["load cudatoolkit", "unload PrgEnv-cray", "load PrgEnv-gnu", "load cray-mpich-abi", "load shifter"]
APRUN = "-q -b -n 2 -N 1 -d 16 -cc none"


def test_the_job_renders_without_a_connection(local):
    assert len(JOB.splitlines()) <= 15
    local.write_sites(SITE)
    local.write("tensorhop.yaml", JOB)
    shown = local.tensorhop("run", "--on", "cray", "--dry-run").stdout
    in_order = [
        "#PBS -l nodes=2:xk:ppn=16\n#PBS -l walltime=00:30:00\n#PBS -l gres=shifter16\n",
        f"aprun {APRUN}\n",
        *(f"module {module} ||" for module in MODULES),
        '"${CRAY_LD_LIBRARY_PATH-}":/opt/cray/wlm_detect/default/lib64',
        '--image=docker:me/cuda-mpich:9.1 --volume="${HOME-}"/scratch:/work --volume=/opt/cray:/opt/cray:ro',
        "export LD_LIBRARY_PATH=",
    ]
    for piece in in_order:
        assert piece in shown
        shown = shown.partition(piece)[2]


def test_the_build_renders_without_a_connection(local):
    local.write_sites(SITE)
    local.write("compile.yaml", (RECIPE / "compile.yaml").read_text())
    for installer in ("cudnn-9.1-linux-x64-v7.1.tgz", "nccl_2.1.15-1+cuda9.1_x86_64.txz"):
        local.write(installer, installer)
    shown = local.tensorhop("compile", "--on", "cray", "--dry-run").stdout
    pieces = ["#PBS -N tensorflow-1-12-0-", "nodes=1:xk:ppn=16", "--image=docker:me/cuda-mpich:9.1", "cache=/dev/shm"]
    pieces += ["TF_CUDA_VERSION 9.1", "TF_CUDA_COMPUTE_CAPABILITIES 3.5", "TF_NEED_MPI 1", "-march=native"]
    assert [piece for piece in pieces if piece not in shown] == []
    assert "for `tensorhop compile`" in local.tensorhop("run", "compile.yaml", check=False).stderr


def test_the_job_runs(lab, login):
    lab.offer_wheels("mpi4py")
    site = PbsSite(login, "torque", cray=["aprun"], hosts=["n2", "n3"], service="n1", closed=True)
    site.install("cray.py", "shifter", "shifterimg", into="shifter")
    modules = {
        "cudatoolkit": "",
        "PrgEnv-cray": "",
        "PrgEnv-gnu": "conflict PrgEnv-cray",
        "cray-mpich-abi": f"prereq PrgEnv-gnu\nsetenv CRAY_LD_LIBRARY_PATH {site.folder}/default",
        "shifter": f"prepend-path PATH {site.folder}/shifter",
    }
    for name, text in modules.items():
        site.write(f"modules/{name}", f"#%Module\n{text}\n")
    login.run(f"mkdir {site.folder}/7.5 && ln -s 7.5 {site.folder}/default")
    login.run(f"ln -s /usr/lib/*/libmpich.so.12 {site.folder}/7.5/libmpi.so.12")
    here = SITE.replace("  login: me@login.example.edu\n", "").replace("~/scratch", f"~/{login.name}")
    login.write_sites(here.replace("modules: [", f"modules: [use {site.folder}/modules, PrgEnv-cray, "))
    # What the lab lacks: the wheel, /opt/cray, and a Cray's network.
    software = {"pip": ["mpi4py>=4.1"], "mounts": [f"{login.folder}:/work"]}
    env = {"MPI4PY_LIBMPI": "libmpi.so.12", "UCX_TLS": "tcp,self", "MEETING": login.home}
    scaled = {"software": software, "env": env}
    login.write("tensorhop.yaml", f"{JOB}sites: {json.dumps({'cray': scaled})}")
    login.write("check.py", (RECIPE / "check.py").read_text() + LEAVE_TOGETHER)
    login.env["PATH"] += ":/opt/client/bin"

    login.tensorhop("run", "--on", "cray")

    libraries = f"libraries: {site.folder}/7.5:/opt/cray/wlm_detect/default/lib64:/opt/cray/nvidia/default/lib64"
    libraries += ":/home/me/scratch/built/lib"
    assert printed(login) == {f"worker:{rank}": [f"rank {rank} of 2 with n2 n3", libraries] for rank in range(2)}
    assert [" ".join(call[:10]) for call in site.calls("aprun")] == [APRUN]
    assert ["pull", "docker:me/cuda-mpich:9.1"] in site.calls("shifterimg")
    assert site.calls("shifter")[-1][:2] == ["--image=docker:me/cuda-mpich:9.1", f"--volume={login.folder}:/work"]


def test_the_page_shows_the_files_as_they_are():
    page = RECIPE.with_suffix(".md").read_text()
    assert [path.name for path in RECIPE.glob("*.yaml") if path.read_text() not in page] == []
