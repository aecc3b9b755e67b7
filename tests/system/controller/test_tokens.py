"""Who may read a controller's page and metrics, and what each of them sees."""

import base64
import http.client
import json
import re
import signal

import pytest

from harness import HANG_TIMEOUT, eventually, netfold, succeed, token_of

pytestmark = pytest.mark.single_threaded

GUARDED = ("/", "/page.js", "/graphs.js", "/page.css", "/state.json", "/metrics")


def get(daemon, path, authorization=None):
    connection = http.client.HTTPConnection(daemon.http, timeout=HANG_TIMEOUT)
    connection.request(
        "GET", path, headers={"Authorization": authorization} if authorization else {}
    )
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response


def bearer(key):
    return f"Bearer {token_of(key)}"


def basic(credentials):
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


def field(key, name):
    return re.search(f"{name}: (.*)", key.read_text())[1]


def test_only_the_health_check_is_open(cluster):
    controller = cluster.controller()
    for path in GUARDED:
        response = get(controller, path)
        assert response.status == 401 and "netfold token" in response.text
        assert response.headers["WWW-Authenticate"].startswith("Basic realm=")
    assert get(controller, "/healthz").text == "ok\n"


def test_a_token_is_a_bearer_token_or_any_users_password(cluster):
    controller, token = cluster.controller(), token_of(cluster.key)
    users = ("", "a", "ab", "prometheus")  # Their lengths give each padding of base64.
    for header in (f"Bearer {token}", f"bearer  {token}", *(basic(f"{u}:{token}") for u in users)):
        assert [get(controller, path, header).status for path in GUARDED] == [200] * len(GUARDED)
    assert field(cluster.key, "secret").lower() not in token.lower()


def test_a_wrong_token_is_refused(cluster):
    controller, token = cluster.controller(), token_of(cluster.tenant("ann"))
    name, mac = token.rsplit(".", 1)
    operator = field(cluster.key, "name")
    stranger = cluster.folder / "stranger.key"
    succeed("keygen", stranger)
    wrong = [token[:-1], token + "0", token[:-1] + "10"[token[-1] == "1"], name, f"{name}."]
    wrong += [token.replace("/ann/", "/bob/"), f"{operator}.{mac}", f".{mac}", "x" * 500 + token]
    wrong += [token_of(stranger), f"{operator}.{field(cluster.key, 'secret')}", ""]
    headers = [f"Bearer {each}" for each in wrong] + [basic(f"ann:{each}") for each in wrong]
    headers += [
        token,
        f"Digest {token}",
        f"Basic {token}",
        basic(token),
        basic("x" * 3000),
        "Basic",
    ]
    for header in headers:
        assert get(controller, "/state.json", header).status == 401, header


def test_a_tenant_sees_what_its_status_shows(cluster):
    controller = cluster.controller("star:hosts=2,rate=1G")
    aggregator = cluster.aggregator(controller=controller, NETFOLD_NODE="switch")
    keys = {name: cluster.tenant(name) for name in ("vision", "speech")}
    for name, key in keys.items():
        variables = {"NETFOLD_KEY_FILE": key, "NETFOLD_JOB": f"job-of-{name}"}
        cluster.job(2, "sum=1 pause", controller, NETFOLD_REQUIRE=1, **variables).await_pause()
    for path in ("/state.json", "/metrics"):
        own = get(controller, path, bearer(keys["vision"])).text
        assert "job-of-vision" in own and "speech" not in own
        assert "regions_taken" not in own and "admitted" not in own
        whole = get(controller, path, bearer(cluster.key)).text
        assert "job-of-vision" in whole and "job-of-speech" in whole
    state = json.loads(get(controller, "/state.json", bearer(keys["vision"])).text)
    status = succeed("status", "--json", **cluster.towards(controller, keys["vision"]))
    assert state.keys() == json.loads(status).keys()
    assert not re.search("vision|speech", get(aggregator, "/metrics").text)


def test_a_token_ends_with_its_key(cluster):
    policy, new = cluster.folder / "tenants.conf", cluster.folder / "new.key"
    policy.write_text("version 1\n")
    succeed("keygen", new)
    keys = [cluster.key, new, cluster.tenant("ann"), cluster.tenant("ann"), cluster.tenant("bob")]

    def statuses(controller):
        return [get(controller, "/metrics", bearer(key)).status for key in keys]

    rotating = cluster.controller("--tenants", policy, "--also-key", new)
    assert statuses(rotating) == [200] * 5
    policy.write_text(f"version 1\nrevoke {field(keys[2], 'name')} bob\n")
    rotating.process.send_signal(signal.SIGHUP)
    eventually(lambda: rotating.events("reloaded"))
    assert statuses(rotating) == [200, 200, 401, 200, 401]
    assert "is revoked" in get(rotating, "/", bearer(keys[2])).text
    assert statuses(cluster.controller(NETFOLD_KEY_FILE=new)) == [401, 200, 401, 401, 401]


def test_without_a_key_there_is_no_token(cluster):
    assert get(cluster.controller(NETFOLD_KEY_FILE=None), "/state.json").status == 200
    done = netfold("token")
    assert done.returncode == 2 and "NETFOLD_KEY_FILE" in done.stderr and done.stdout == ""
