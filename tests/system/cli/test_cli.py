"""The command line, and the library's exports."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, NETFOLD, ROOT, eventually, netfold, succeed


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "Usage"),
        ("fold", "unknown command 'fold'"),
        ("keygen", "an argument is missing"),
        ("keygen a b", "unexpected argument 'b'"),
        ("run -- true", "-n is missing"),
        ("run -n 2", "the command to run is missing"),
        ("run -n 0 true", "--ranks: '0' is not"),
        ("agg --lisen x", "unknown option --lisen"),
        ("agg --listen", "--listen needs a value"),
        ("doctor --js", "unknown option --js"),
        ("agg --listen 127.0.0.1:0 --model m", "--model: 'm' is not NAME=FILE"),
        ("run -n 1 --model m!=a true", "is no model's name"),
        ("run -n 1 --model m=a --model m=b true", "two models are named 'm'"),
        ("status --controller 127.0.0.1:x", "--controller: in '127.0.0.1:x'"),
        ("infer --via 127.0.0.1:x --name m a b", "--via: in '127.0.0.1:x'"),
        ("infer --name m a b", "give --via, or set NETFOLD_AGG"),
        ("infer --model m", "an argument is missing"),
        ("topo absent.yaml --routing shortest", "'shortest' is not one of"),
        ("plan star:hosts=2 --compare --csv --json", "do not go together"),
        ("optics apply optical:racks=4 --dry-run --json", "do not go together"),
        ("sim --bytes 1M", "needs its topology"),
        ("lab star:hosts=2,rate=5 true", "rate: '5' is not a rate"),
        ("plan star:hosts=2 --algo fast", "'fast' is not one of: best"),
        ("plan star:hosts=2 --csv", "need --compare"),
        ("sim --plan plan.json", "needs its topology"),
        ("ec", "Usage: netfold ec COMMAND"),
        ("ec mend", "unknown command 'mend'; see 'netfold ec --help'"),
        ("ec repair shards --lost 1,x", "--lost: 'x' is not"),
        ("reduce --weight 2 a b", "--weight needs --op avg"),
        ("count -w -c name a", "give only one of"),
        ("sketch build --error 1% --heavy 2% a", "--heavy must be at least 4 times"),
        ("sketch build --kinds hll --heavy 1% a", "--heavy is for count-min, which --kinds leaves"),
        ("sketch build --kinds bloom --precision 12 a", "--precision is for hll"),
        ("sketch build --kinds hll,count-min --capacity 5 a", "--capacity is for bloom"),
        ("sketch build a -o - --json", "do not go together"),
        ("run -n 1 --aggs 0 --model a=b true", "--model needs an aggregator"),
        ("controller --agg-on leaf", "need a topology"),
        ("agg --http 9411", "write HOST:9411"),
        ("optics schedule optical: a --reconfigure 25", "with its unit"),
        ("bench alltoall", "the only collective"),
        ("bench allreduce -d float8", "'float8' is not one of"),
        ("bench allreduce -o bxor", "bxor does not apply to float32"),
        ("bench allreduce -b 2K -e 1K", "larger than --maxbytes"),
    ],
)
def test_wrong_usage(line, cause):
    done = netfold(*line.split())
    assert done.returncode == 2 and cause in done.stderr and done.stdout == ""


def test_messages_stay_text():
    assert "cannot run /absent/?[2J?学習:" in netfold("exec", "/absent/\x1b[2J\x9b学習").stderr
    assert f"unexpected argument '{'学' * 21}'\n" in netfold("token", "学" * 30).stderr


def test_a_nodes_name_stays_text(tmp_path):
    path = tmp_path / "topology.conf"
    path.write_bytes(b"# caf\xe9\n" + "SwitchName=東京 Nodes=h[1-2]\n".encode())
    assert "東京" in succeed("topo", path, "--yaml")
    path.write_text("SwitchName=s\u202b2 Nodes=h[1-2]\n")  # 0.1.0 took such a name.
    assert "h[1-2]" in succeed("topo", path, "--yaml")


def test_keygen_is_private_and_replaces_nothing(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    succeed("keygen", first)
    succeed("keygen", second)
    text = first.read_text()
    assert first.stat().st_mode & 0o777 == 0o600
    assert text.split()[-1] != second.read_text().split()[-1]
    assert netfold("keygen", first).returncode == 1 and first.read_text() == text


def test_run_passes_words_as_they_are():
    assert succeed("run", "-n", 1, "echo", "-h", "$HOME; a  b") == "-h $HOME; a  b\n"


def test_run_gives_each_of_several_ranks_one_thread_unless_told_otherwise():
    show = ["sh", "-c", "echo ${OMP_NUM_THREADS-unset}"]
    assert succeed("run", "-n", 1, *show) == "unset\n"
    assert succeed("run", "-n", 2, *show) == "1\n1\n"
    assert succeed("run", "-n", 2, *show, OMP_NUM_THREADS=3) == "3\n3\n"


def test_run_ends_the_others_when_a_rank_fails():
    done = netfold("run", "-n", 3, "sh", "-c", '[ "$NETFOLD_RANK" = 1 ] && exit 7; exec sleep 999')
    assert done.returncode == 1 and "rank 1 exited with status 7" in done.stderr
    assert "cannot run /absent" in netfold("run", "-n", 1, "/absent").stderr


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_run_takes_its_processes_with_it(cluster, how):
    launcher = cluster.spawn([NETFOLD, "run", "-n", 2, "sh", "-c", "echo $$; exec sleep 999"])
    ranks = [int(launcher.stdout.readline()) for _ in range(2)]
    getattr(launcher, how)()
    launcher.communicate(timeout=60)  # returns once the ranks and the aggregator have closed it

    def ended(pid):
        try:
            return not Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return True

    eventually(lambda: all(map(ended, ranks)))


@pytest.mark.heavy
@pytest.mark.single_threaded
def test_exec_passes_on_words_and_the_exit_status():
    done = netfold("exec", "sh", "-c", 'echo "$@"; exit 7', "sh", "--help", "$x y")
    assert (done.returncode, done.stdout, done.stderr) == (7, "--help $x y\n", "")


@pytest.mark.single_threaded
def test_signals_reach_the_command_of_exec(cluster):
    process = cluster.spawn([NETFOLD, "exec", "--", "sh", "-c", "echo $$; read line"])
    assert int(process.stdout.readline()) == process.pid
    process.terminate()
    assert process.wait() == -signal.SIGTERM


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        (["absent"], 127, "cannot run absent: No such file or directory"),
        (["/dev/null"], 126, "cannot run /dev/null: Permission denied"),
        ([], 2, "the command to run is missing"),
    ],
)
def test_exec_of_a_command_that_cannot_run(command, status, cause):
    done = netfold("exec", "--", *command)
    assert done.returncode == status and cause in done.stderr


def test_the_tools_reports_have_a_version(tmp_path):
    succeed("ec", "encode", __file__, tmp_path / "shards")
    for words in [
        ("ec", "verify", tmp_path / "shards"),
        ("ec", "repair", tmp_path / "shards", "--lost", 0),
        ("count", __file__),
        ("sketch", "build", __file__, "-o", tmp_path / "sketch"),
        ("sketch", "query", tmp_path / "sketch", "key"),
    ]:
        assert json.loads(succeed(*words, "--json", NETFOLD_IFACE="lo"))["version"] == 1


def test_sim_reports_its_seeds():
    report = json.loads(succeed("sim", "--seed", 1000, "--seeds", 3, "--json"))
    assert report["passed"] == 3 and report["failed"] == [] and report["packets"] > 0
    assert succeed("sim", "--seed", 7).startswith("seed 7: ")


def needed_by(library):
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    return set(re.findall(r"NEEDED.*\[lib(\w+)", dynamic))


@pytest.mark.heavy
def test_the_library_exports_its_header_and_needs_few_libraries():
    library = BUILD / "lib" / "libnetfold.so"
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    header = (ROOT / "include" / "netfold" / "netfold.h").read_text()
    declared = set(re.findall(r"^\w.*[ *](netfold_\w+)\(", header, re.MULTILINE))
    assert set(re.findall(r" [TDB] (\w+)", symbols)) == declared
    assert needed_by(library) == {"c", "ssl", "crypto", "gcrypt", "jansson"}


@pytest.mark.heavy
def test_the_shim_brings_no_library_into_a_program():
    assert needed_by(BUILD / "lib" / "libnetfold-mpi.so") == {"c"}
