"""The daemon's metrics, and the alerts, dashboard and manual that name them."""

import contextlib
import ctypes
import functools
import http.client
import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import threading
import time
import urllib.parse
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from supervisor import supervise  # noqa: F401
from watched import DEADLINE_S, HOSTILE_NAMES, ctl, eventually, send, tenant  # noqa: F401

# ruff: noqa: F811
MANUAL = Path(__file__).parents[2] / "docs/monitoring.md"
USER = pwd.getpwuid(os.getuid()).pw_name
SELECTOR = re.compile(r"\bgpudx_\w+(?:\{[^}]*\})?")
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="no Prometheus")


def get(address, path):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=DEADLINE_S)) as server:
        server.request("GET", path)
        return server.getresponse().read().decode()


class Scrape:
    def __init__(self, address):
        self.text = get(address, "/metrics")
        self.samples = [s for f in text_string_to_metric_families(self.text) for s in f.samples]

    def all(self, name, /, **labels):
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [s for s in self.samples if s.name == f"gpudx_{name}" and wanted <= s.labels.items()]

    def one(self, name, /, **labels):
        [sample] = self.all(name, **labels)
        return sample.value


def promtool(*args, **options):
    result = subprocess.run(
        ["promtool", *args], capture_output=True, text=True, timeout=60, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def served(start_daemon):
    daemon = start_daemon("--metrics", "127.0.0.1:0", "--workers", 2)
    daemon.address = ctl(daemon, "status")["metrics"]
    return daemon


@pytest.fixture
def share(prefix):
    return prefix / "share/gpudx"


@needs_prometheus
def test_promtool_finds_nothing_whatever_the_names(served, tenant):
    assert promtool("check", "metrics", input=Scrape(served.address).text) == ""
    for name in HOSTILE_NAMES:
        one = tenant(served, name)
        one.transmit(one.open("tx", one.listen()[1]), 3, 10)
    scrape = Scrape(served.address)
    assert promtool("check", "metrics", input=scrape.text) == ""
    names = [sample.labels["name"] for sample in scrape.all("tenant_info")]
    assert names[:2] == ['a"} 1?gpudx_tenants 666?#', "back\\slash\\"]
    assert all(name.isprintable() for name in names)
    assert scrape.one("tenants") == len(names) == len(HOSTILE_NAMES)
    assert len({(s.name, *sorted(s.labels.items())) for s in scrape.samples}) == len(scrape.samples)


def test_the_manual_lists_every_metric_and_alert(served, tenant, share):
    if not MANUAL.exists():
        pytest.skip("a bundle has no manual")
    one = tenant(served, b"t")
    one.listen()
    one.call("rma_open", one.handle, b"rma://", None, ctypes.byref(ctypes.c_void_p()))
    scrape, manual = Scrape(served.address), MANUAL.read_text()
    real = {}
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)$", scrape.text, re.M):
        samples = scrape.all(name.removeprefix("gpudx_") + ("_sum" if kind == "histogram" else ""))
        real[name] = kind, {label for sample in samples for label in sample.labels}
    rows = re.findall(r"^\| `(gpudx_\w+)` \| (\w+) \|([^|]*)\|", manual, re.M)
    assert {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows} == real
    alerts = re.findall(r"alert: (\w+)", (share / "alerts.yml").read_text())
    assert re.findall(r"^\| `(Gpudx\w+)`", manual, re.M) == alerts


@pytest.mark.parametrize(("size", "fill"), [(10, 4 / 256), (32768, 4 * 32768 / 2**20)])
def test_a_ring_fills_by_slots_or_by_bytes(served, tenant, size, fill):
    send(tenant(served, b"t").listen(slots=256)[1], 4, size)
    eventually(lambda: Scrape(served.address).one("queue_fill_ratio") == fill)


def test_gauges_describe_the_daemon(served, tenant):
    one = tenant(served, b"t")
    send(one.listen(slots=512)[1], 5, 10)
    eventually(lambda: Scrape(served.address).one("queue_used_slots") == 5)
    scrape, [listed] = Scrape(served.address), ctl(served, "tenants")["tenants"]
    assert (scrape.one("queue_slots"), scrape.one("queue_ended"), scrape.one("queues")) == (
        512,
        0,
        1,
    )
    assert scrape.one("tenant_info", tenant=listed["id"], uid=os.getuid(), name="t") == 1
    assert scrape.one("tenant_memory_bytes", memory="host") == listed["host_bytes"] > 1 << 20
    assert scrape.one("tenant_memory_bytes", memory="gpu") == 0
    assert sorted(sample.value for sample in scrape.all("worker_queues")) == [0, 1]
    assert 0 < sum(sample.value for sample in scrape.all("worker_busy_seconds_total")) < 180
    assert -2 < time.time() - scrape.one("start_time_seconds") < 180


def test_the_histogram_counts_each_request(served):
    name = "control_request_duration_seconds"
    before = Scrape(served.address)
    for _ in range(5):
        ctl(served, "status")
    after = Scrape(served.address)
    buckets = [sample.value for sample in after.all(f"{name}_bucket")]
    assert after.one(f"{name}_count") == before.one(f"{name}_count") + 5 == buckets[-1]
    assert buckets == sorted(buckets)
    assert 0 < after.one(f"{name}_sum") - before.one(f"{name}_sum") < 180


def test_a_failed_reload_shows_until_it_is_mended(start_daemon, tmp_path):
    path = tmp_path / "gpudxd.conf"
    path.write_text("")
    daemon = start_daemon("--config", path, "--metrics", "127.0.0.1:0")
    address = ctl(daemon, "status")["metrics"]
    assert Scrape(address).one("config_last_reload_successful") == 1
    for text, worked in (("nonsense", 0), ("", 1)):
        path.write_text(text)
        subprocess.run(["gpudxctl", "reload"], env=daemon.env, timeout=DEADLINE_S)
        assert Scrape(address).one("config_last_reload_successful") == worked


def test_refusals_are_counted_by_rule(start_daemon, tenant, tmp_path):
    path = tmp_path / "gpudxd.conf"
    path.write_text(f"[user {USER}]\nqueues = 1\n")
    daemon = start_daemon("--config", path, "--metrics", "127.0.0.1:0")
    one = tenant(daemon, b"t")
    one.listen()
    for _ in range(2):
        with pytest.raises(OSError, match="queues"):
            one.listen()
    refusals = Scrape(ctl(daemon, "status")["metrics"]).all("refusals_total")
    assert {s.labels["rule"]: s.value for s in refusals if s.value} == {"queues": 2}


def test_totals_never_fall_while_queues_close(served, tenant):
    texts, done = [], threading.Event()

    def keep_scraping():
        while not done.wait(0.001):
            texts.append(get(served.address, "/metrics"))

    stays = tenant(served, b"stays")
    scraper = threading.Thread(target=keep_scraping)
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        scraper.start()
        try:
            for _ in range(100):
                queue = stays.open("tx", sink.getsockname()[1])
                stays.transmit(queue, 3, 100)
                stays.close(queue)
                goes = tenant(served, b"goes")
                goes.transmit(goes.open("tx", sink.getsockname()[1]), 2, 100)
                goes.leave()
        finally:
            done.set()
            scraper.join()

    highest = {}
    for text in texts:
        for series, value in re.findall(r"^(gpudx_\w+_total\S*) (\S+)$", text, re.M):
            assert float(value) >= highest.get(series, 0), series
            highest[series] = float(value)
    eventually(lambda: Scrape(served.address).one("tenants") == 1)
    scrape = Scrape(served.address)
    assert scrape.one("tenant_packets_total", direction="tx") == 300
    assert scrape.one("device_packets_total", direction="tx") == 500
    assert scrape.one("device_bytes_total", direction="tx") == 50000
    assert not scrape.all("queue_packets_total")


def test_totals_survive_a_restart(supervise, tenant):
    service = supervise("--metrics", "127.0.0.1:0")
    one = tenant(service, b"t")
    port = one.listen()[1]
    closed = one.open("tx", port)
    one.transmit(closed, 4, 10)
    one.close(closed)
    one.transmit(one.open("tx", port), 5, 10)
    service.restart()
    address = ctl(service, "status")["metrics"]
    eventually(lambda: Scrape(address).one("tenant_packets_total", direction="rx") == 9)
    scrape = Scrape(address)
    assert [scrape.one("restart_queues", outcome=o) for o in ("resumed", "ended")] == [2, 0]
    # A counter that fell to 5 would read as a reset, and then as 5 new packets.
    assert scrape.one("tenant_packets_total", direction="tx") == 9
    assert scrape.one("device_packets_total", direction="tx") == 9


def test_a_queue_that_policy_ends_shows_as_ended(start_daemon, tenant, tmp_path):
    path = tmp_path / "gpudxd.conf"
    path.write_text("")
    daemon = start_daemon("--config", path, "--metrics", "127.0.0.1:0")
    address = ctl(daemon, "status")["metrics"]
    send(tenant(daemon, b"t").listen()[1], 3, 10)
    eventually(lambda: Scrape(address).one("queue_packets_total") == 3)
    path.write_text(f"[user {USER}]\nports = 1\n")
    ctl(daemon, "reload")
    eventually(lambda: Scrape(address).one("queue_ended") == 1)
    assert Scrape(address).one("device_packets_total", direction="rx") == 3
    command = ["gpudxctl", "top", "--count", "1", "--interval", "0.01"]
    assert b" ended " in subprocess.check_output(command, env=daemon.env, timeout=DEADLINE_S)


def test_a_queue_that_a_restart_ends_is_counted(supervise, tenant):
    service = supervise("--metrics", "127.0.0.1:0")
    send(tenant(service, b"t").listen()[1], 3, 10)
    eventually(lambda: ctl(service, "queues")["queues"][0]["packets"] == 3)
    service.stop()
    service.remove(next(name for name in service.names() if name.startswith("d")))  # its socket
    service.start()
    scrape = Scrape(ctl(service, "status")["metrics"])
    assert [scrape.one("restart_queues", outcome=o) for o in ("resumed", "ended")] == [0, 1]
    assert scrape.one("tenant_packets_total", direction="rx") == 3
    assert scrape.one("device_packets_total", direction="rx") == 3


def test_a_configured_device_counts_all_that_its_queue_was_offered(start_daemon, tenant, tmp_path):
    def offered():
        scrape = Scrape(address)
        drops = scrape.all("device_dropped_packets_total", device="near-0", direction="rx")
        return {s.labels["cause"]: s.value for s in drops if s.value} | {
            "kept": scrape.one("device_packets_total", device="near-0", direction="rx")
        }

    path = tmp_path / "gpudxd.conf"
    path.write_text("[device near-0]\ndriver = socket\ninterface = lo\nworkers = 1\n")
    daemon = start_daemon("--config", path, "--metrics", "127.0.0.1:0")
    address, one = ctl(daemon, "status")["metrics"], tenant(daemon, b"t")
    queue, port = one.listen()
    send(port, 100, 10)
    eventually(lambda: offered() == {"kept": 100})
    send(port, 170, 10)
    one.close(queue)
    eventually(lambda: sum(offered().values()) == 270)
    assert offered().keys() == {"kept", "closed"}
    assert Scrape(address).one("device_packets_total", device="kernel", direction="rx") == 0


def test_labels_stay_bounded(served, tenant):
    def count(name):
        return len(re.findall(rf"^gpudx_{name}\{{", text, re.M))

    tenants = [tenant(served, b"%d" % i) for i in range(1010)]
    with socket.socket(type=socket.SOCK_DGRAM) as sink:
        sink.bind(("127.0.0.1", 0))
        queues = [one.open("tx", sink.getsockname()[1], slots=2) for one in tenants for _ in "ab"]
        tenants[-1].transmit(queues[-1], 3, 10)
        text = get(served.address, "/metrics")
        assert (count("tenant_info"), count("queue_slots")) == (1000, 2000)
        assert len(set(re.findall(r'\btenant="(\d+)"', text))) == 1000
        assert len(set(re.findall(r'\bqueue="(\d+)"', text))) == 2000
        assert {
            "gpudx_tenants 1010",
            "gpudx_queues 2020",
            'gpudx_omitted{kind="tenant"} 10',
            'gpudx_omitted{kind="queue"} 20',
            'gpudx_device_packets_total{device="kernel",direction="tx"} 3',
        } <= set(text.splitlines())
        assert ('name="999"' in text, 'name="1000"' in text) == (True, False)
        tenants[0].leave()
        eventually(lambda: 'name="1000"' in get(served.address, "/metrics"))


@needs_prometheus
def test_each_alert_fires_and_stays_quiet(share):
    promtool("check", "rules", share / "alerts.yml")
    promtool("test", "rules", share / "alerts_test.yml")
    cases = (share / "alerts_test.yml").read_text()
    alerts = set(re.findall(r"alert: (\w+)", (share / "alerts.yml").read_text()))
    assert set(re.findall(r"alertname: (\w+), exp_alerts: \[\]", cases)) == alerts
    assert set(re.findall(r"alertname: (\w+)\n +exp_alerts:\n", cases)) == alerts


@contextlib.contextmanager
def prometheus(folder, target, rules):
    """Gives a function that runs a query."""

    def query(expression):
        answer = json.loads(get(address, f"/api/v1/query?query={urllib.parse.quote(expression)}"))
        assert answer["status"] == "success", (expression, answer)
        return answer["data"]["result"]

    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "gpudx", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "config.yml").write_text(json.dumps(config))
    command = [
        "prometheus",
        f"--config.file={folder}/config.yml",
        f"--storage.tsdb.path={folder}/data",
        "--web.listen-address=127.0.0.1:0",
    ]
    log = folder / "log"
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as process:
        try:
            eventually(lambda: "ready to receive" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            listening = re.compile(r'"Listening on" address=(127.0.0.1:\d+)')
            address = eventually(lambda: listening.search(log.read_text()))[1]
            yield query
        finally:
            process.kill()


def dashboard_queries(share, instance):
    board = json.loads((share / "dashboard.json").read_text())
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])
    for panel in board["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$instance", instance)
            legend = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
            yield expression.replace("$__rate_interval", "1m"), legend


@needs_prometheus
def test_prometheus_sees_the_traffic_and_every_query_has_data(served, tenant, share, tmp_path):
    def values(expression):
        """Waits out a scrape that has timed out, which leaves no series."""
        return [float(series["value"][1]) for series in eventually(lambda: query(expression))]

    def of(name, metric):
        return f"{metric} * on (tenant) group_left gpudx_tenant_info{{name={json.dumps(name)}}}"

    with prometheus(tmp_path, served.address, share / "alerts.yml") as query:
        port = tenant(served, b'si"nk\\').listen()[1]
        source = tenant(served, b"source")
        queue = source.open("tx", port)
        source.call("rma_open", source.handle, b"rma://", None, ctypes.byref(ctypes.c_void_p()))
        eventually(lambda: values('gpudx_queue_packets_total{direction="tx"}') == [0])
        source.transmit(queue, 40, 700)
        send(port, 2, 50)
        eventually(lambda: values('gpudx_device_packets_total{direction="rx"}') == [42])
        eventually(lambda: values('gpudx_device_packets_total{direction="tx"}') == [40])
        assert values(of('si"nk\\', 'gpudx_tenant_bytes_total{direction="rx"}')) == [28100]
        assert values(of("source", "gpudx_queue_bytes_total")) == [28000]
        assert values("sum(gpudx_device_dropped_packets_total)") == [0]
        assert not query('ALERTS{alertname!="GpudxDown"}')

        queries = list(dashboard_queries(share, served.address))
        for expression, legend in queries:
            first = eventually(functools.partial(query, expression))[0]
            assert legend <= first["metric"].keys(), expression
        everything = (share / "alerts.yml").read_text() + " ".join(e for e, _ in queries)
        # This daemon has no port: see the next test.
        for selector in set(SELECTOR.findall(everything)) - {"gpudx_device_link_up"}:
            eventually(functools.partial(query, selector))

        slow = 'ALERTS{alertname="GpudxTenantTooSlow"}'
        [alert] = eventually(lambda: send(port, 100, 60000) or query(slow))
        assert alert["metric"]["uid"] == str(os.getuid())


def test_a_port_without_its_interface_reports_what_the_alert_looks_for(start_daemon, tmp_path):
    (tmp_path / "conf").write_text("[device wire0]\ndriver = xdp\ninterface = gpudx-absent\n")
    daemon = start_daemon("--config", tmp_path / "conf", "--metrics", "127.0.0.1:0")
    [sample] = Scrape(ctl(daemon, "status")["metrics"]).all("device_link_up")
    assert (sample.labels, sample.value) == ({"device": "wire0"}, 0)
