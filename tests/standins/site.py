"""Making a workspace on the lab's login node into a PBS site."""

import json
from pathlib import Path

from tests.lab.layout import NODES

_OWN_COMMANDS = {"pro": ("pbs_tmrsh", "pbs_attach"), "torque": ("pbsdsh", "pbs_track")}


class PbsSite:
    def __init__(self, workspace, dialect, keys="", *, cray=(), hosts=NODES, **settings):
        """The site `pbs`, with `keys` in its entry and the commands in `cray` beside PBS's own.

        Settings: `history` keeps ended jobs, `closed` keeps jobs from reaching the server, and `service` is a host
        that runs the batch scripts in place of a job's first node.
        """
        self._workspace = workspace
        self.folder = f"/home/me/{workspace.name}/site"
        self.write("pbs/site.json", json.dumps({"dialect": dialect, "hosts": hosts, **settings}))
        self.install("pbs.py", "qsub", "qstat", "qdel", "qselect", "qsig", *_OWN_COMMANDS[dialect])
        self.install("cray.py", *cray)
        workspace.env["PATH"] = f"{self.folder}/bin:/usr/bin:/bin"
        workspace.write_sites(f"pbs: {{scheduler: pbs, root: '~/{workspace.name}/a root', {keys}}}")

    def install(self, program, *names, into="bin"):
        self.write(f"bin/{program}", Path(__file__).with_name(program).read_text(), mode=0o755)
        link = 'mkdir -p "$1" && cd "$1" && for name in "${@:2}"; do ln -s "$0" "$name"; done'
        self._workspace.run(["bash", "-c", link, f"{self.folder}/bin/{program}", f"{self.folder}/{into}", *names])

    def write(self, path, text="", **options):
        self._workspace.lab.write("login", f"{self.folder}/{path}", text, **options)

    def remove(self, path):
        self._workspace.run(["rm", f"{self.folder}/{path}"])

    def states(self):
        """Each job's state, in the order of submission."""
        found = self._workspace.lab.path("login", f"{self.folder}/pbs").glob("[0-9]*.json")
        return [job["state"] for job in sorted((json.loads(path.read_text()) for path in found), key=_number)]

    def calls(self, program):
        lines = self._workspace.lab.read("login", f"{self.folder}/pbs/calls").splitlines()
        return [arguments for called, *arguments in map(json.loads, lines) if called == program]


def _number(job):
    return job["number"]
