"""What the tests of installation share."""

import subprocess


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def git_url(folder):
    """Makes a repository of the folder, and returns pip's name for it."""
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "--message", "Copy"]):
        run("git", "-c", "user.name=test", "-c", "user.email=", *command, cwd=folder)
    return f"git+{folder.as_uri()}"
