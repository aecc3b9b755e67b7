"""Opens the controller's page in Chromium."""

from urllib.parse import quote

from harness import execute, token_of


def chromium(cluster):
    """The command. No name resolves, so nothing can leave this host."""
    flags = ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-logging=stderr"]
    return ["chromium", *flags, f"--user-data-dir={cluster.folder / 'profile'}"]


def page_of(controller, key):
    return f"http://anyone:{quote(token_of(key), safe='')}@{controller.http}/"


def browse(cluster, controller, key):
    flags = ["--virtual-time-budget=2500", "--dump-dom", page_of(controller, key)]
    done = execute([*chromium(cluster), *flags], HOME=cluster.folder)
    assert "CONSOLE" not in done.stderr, done.stderr
    return done.stdout
