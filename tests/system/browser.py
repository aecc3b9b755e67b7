"""Opens the controller's page in Chromium."""

from urllib.parse import quote

from harness import execute, token_of


def browse(cluster, controller, key):
    """No name resolves, so nothing can leave this host."""
    flags = ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-logging=stderr"]
    flags += [f"--user-data-dir={cluster.folder / 'profile'}", "--virtual-time-budget=2500"]
    address = f"http://anyone:{quote(token_of(key), safe='')}@{controller.http}/"
    done = execute(["chromium", *flags, "--dump-dom", address], HOME=cluster.folder)
    assert "CONSOLE" not in done.stderr, done.stderr
    return done.stdout
