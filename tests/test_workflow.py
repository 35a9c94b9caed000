"""The GitHub workflow cannot run here, so it is linted, and its commands are looked up."""

import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.sandbox import NEW_GIT, write
from worktreed.cli.parser import parse

PROJECT = Path(__file__).parents[1]
WORKFLOW = PROJECT / ".github/workflows/ci.yml"
ACTIONLINT = shutil.which(NEW_GIT.with_name("actionlint")) or shutil.which("actionlint")


def commands_of(job):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"][job]["steps"]
    return "\n".join(step.get("run", "") for step in steps)


@pytest.mark.skipif(not ACTIONLINT, reason="`make test-tools` installs actionlint")
def test_actionlint_accepts_the_workflow_and_refuses_a_broken_copy(box):
    assert box.run(ACTIONLINT, WORKFLOW).stdout == ""
    broken = write(box.root / "ci.yml", WORKFLOW.read_text().replace("github.ref", "github.rev"))
    assert '"rev" is not defined' in box.run(ACTIONLINT, broken, check=False).stdout


@pytest.mark.parametrize("job", ["linux", "macos"])
def test_each_job_runs_the_self_test_with_options_that_exist(job):
    (words,) = re.findall(r'worktreectl"? ([\w -]+)', commands_of(job))
    assert parse(words.split()).self_test


def test_the_jobs_run_a_script_and_a_target_that_exist():
    (script,) = re.findall(r"^\.ci/\S+", commands_of("linux"), re.MULTILINE)
    assert os.access(PROJECT / script, os.X_OK)
    (target,) = re.findall(r"\bmake (\S+)", commands_of("macos"))
    assert re.search(rf"^{target}( [\w-]+)*:", (PROJECT / "Makefile").read_text(), re.MULTILINE)
