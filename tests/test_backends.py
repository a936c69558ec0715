"""The contract suite on the built-in backends, and the registry."""

from caliban.platform.local.backend import LocalBackend
from caliban.testing.backend import TestBackend
from caliban.testing.contract import BackendContract


class TestLocal(BackendContract):
    backend_class = LocalBackend


class TestTestPlatform(BackendContract):
    backend_class = TestBackend


def test_a_plug_in_brings_its_own_flags_and_a_broken_one_breaks_only_itself(lab):
    site = lab.root / "site"
    (site / "plugs-1.dist-info").mkdir(parents=True)
    (site / "plugs-1.dist-info/METADATA").write_text("Name: plugs\nVersion: 1\n")
    (site / "plugs-1.dist-info/entry_points.txt").write_text(
        "[caliban.backends]\nmine = plugs:Mine\nfuture = plugs:Future\nbroken = missing:Backend\n"
    )
    lab.write(
        site / "plugs.py",
        """
        from caliban.platform.api import Option
        from caliban.testing.backend import TestBackend

        class Mine(TestBackend):
            options = (*TestBackend.options, Option("flavour", "The flavour.", str))

            def render(self, task):
                return super().render(task) | {"flavour": self.context.options["flavour"]}

        class Future(TestBackend):
            protocol = 99
        """,
    )
    lab.env["PYTHONPATH"] = str(site)
    (job,) = lab.run("--platform", "mine", "--flavour", "mint", "job.py")
    assert (job["platform"], job["status"]) == ("MINE", "SUCCEEDED")
    assert lab.json("show", 1)["spec"]["flavour"] == "mint"
    assert "cannot honour --flavour" in lab.caliban("run", "--flavour=x", "job.py", code=2).stderr
    assert "does not load" in lab.caliban("run", "--platform=broken", "job.py", code=1).stderr
    assert "protocol 99" in lab.caliban("run", "--platform=future", "job.py", code=1).stderr
