"""Three datasplits in the test's process. tests/system/test_datasplit_faults.py kills and freezes real ones."""

import shutil
import socket
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from shardfit.formats.io import sources
from shardfit.formats.io.locations import FileStatus
from shardfit.formats.io.sources import SourceFile
from shardfit.learners.registry import LEARNERS
from shardfit.messages.codec import ARROW, decode
from shardfit.messages.rows import SampleBatch
from shardfit_aggregator.cluster import datasplit_pool
from shardfit_service.settings import AggregatorSettings
from shardfit_worker.context import WorkerContext
from tests.support.cluster import Cluster, free_port, wait_for
from tests.support.commands import succeed
from tests.support.data import all_rows, customers_for, fit, plain, read_table, write_csv, write_days, write_libsvm

pytestmark = pytest.mark.system

PARAMS = {"gbt": {"n_estimators": 3}, "forest": {"n_estimators": 2, "max_depth": 4}, "linear": {}, "svm": {"rank": 20}}
PARAMS["auto"] = {"effort": "quick", "cv": 2}


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("datasplits")) as cluster:
        cluster.start(workers=2, datasplits=3)
        yield cluster


@pytest.fixture(scope="module")
def days(three):
    return write_days(three.data / "days")


def stop(cluster, number):
    cluster.datasplits[number].terminate()
    cluster.datasplits[number].wait()


def fetch_rows(cluster, dataset):
    """Return the answer to a request for all of a data set's rows."""
    request = {"start": 0, "stop": dataset["rows"]}
    return cluster.http.post(f"/v1/datasets/{dataset['id']}/rows", json=request, headers={"Accept": ARROW})


def rows_of(cluster, dataset):
    assert dataset["state"] == "ready", dataset["detail"]
    return plain(decode(SampleBatch, fetch_rows(cluster, dataset).raise_for_status().content, ARROW))


def train(cluster, dataset, learner="gbt", **request):
    return cluster.submit(dataset["id"], label="y", learner=learner, shard_rows=400, params=PARAMS[learner], **request)


def expected_model(table, learner="gbt", **more):
    return fit(table, learner=learner, shard_rows=400, **PARAMS[learner], **more)[0].to_bytes()


def growth(cluster, gauge, before):
    return [value - before[number] for number, value in cluster.measure_datasplits(gauge).items()]


def cache_entries(cluster):
    return set(cluster.folder.glob("datasplit*/cache/*"))


@pytest.fixture
def hide_changes(monkeypatch):
    """Return a function after which files have one stamp for ever, as on storage whose clock is too coarse."""
    describe = sources.describe
    return lambda: monkeypatch.setattr(
        sources, "describe", lambda path: (found := describe(path)) and FileStatus(found.size, "1")
    )


def rename_a_city(folder):
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"city 1,", b"city 2,"))


@pytest.mark.parametrize("where", [None, "age > 30"])
def test_none_of_three_parses_or_serves_over_45_percent(three, tmp_path, where):
    folder = write_days(three.data / tmp_path.name, rows=2000)
    before = {gauge: three.measure_datasplits(gauge) for gauge in ("parsed_bytes", "served_bytes")}
    dataset = three.register(folder, where=where)
    assert three.model_of(train(three, dataset)) == expected_model(read_table(folder, where=where))
    parsed, served = (growth(three, gauge, earlier) for gauge, earlier in before.items())
    assert sum(parsed) == sum(path.stat().st_size for path in folder.iterdir())  # each file once
    assert max(parsed) < 0.45 * sum(parsed)
    assert max(served) < 0.45 * sum(served)


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_gives_the_bytes_of_one_process(three, days, learner):
    assert three.model_of(train(three, three.register(days), learner)) == expected_model(read_table(days), learner)


def test_a_data_set_and_its_profile_are_those_of_a_single_datasplit(three, shared_cluster):
    folder = three.data / "odd"
    folder.mkdir()
    for day in range(9):
        columns = customers_for("tier", 300, seed=day) | {"id": range(300 * day, 300 * day + 300)}
        columns["code"] = ["007", "7", "North", "north "] * 75
        columns.pop("city" if day == 4 else "noise" if day == 7 else "", None)
        write_csv(folder / f"{day}.csv", columns)
    copy = shutil.copytree(folder, shared_cluster.data / "odd")
    answers = []
    for cluster, source in ((three, folder), (shared_cluster, copy)):
        dataset = cluster.register(source, where="id < 300 or id >= 900")
        path = f"/datasets/{dataset['id']}"
        routes = ["shards/0", "parts/1?of=7&order=round_robin", "rows/1500", "values?column=city"]
        answers.append(
            [dataset[field] for field in ("rows", "columns", "rules", "shards")]
            + [cluster.http.get(f"/v1{path}/{route}").raise_for_status().json() for route in routes]
            + [cluster.http.post(f"/v1{path}/rows", json={"start": 5, "stop": 5}).raise_for_status().json()]
            + [cluster.http.get(f"{cluster.datasplit_url}/internal{path}/profile?label=y").raise_for_status().json()]
        )
    assert answers[0] == answers[1]
    assert (answers[0][-1]["ids"], list(answers[0][-1]["lookalikes"])) == (["id"], ["code"])


def test_validation_rows_of_the_same_files_share_the_cache_and_must_not_overlap(three, days):
    young = three.register(days, where="age < 60")
    old = three.register(days, where="age >= 60", like=young["id"])
    assert old["parsed_files"] == 0
    expected = expected_model(read_table(days, where="age < 60"), validation=read_table(days, where="age >= 60"))
    assert three.model_of(train(three, young, validation=old["id"])) == expected
    overlapping = three.register(f"dataset:{young['id']}", where="age >= 50")
    refused = three.http.post("/v1/jobs", json={"dataset": young["id"], "validation": overlapping["id"], "label": "y"})
    assert f"{overlapping['rows']:,}" in refused.json()["detail"]


def write_sparse(folder, format):
    random = np.random.default_rng(0)
    for part in range(9):
        x = random.normal(size=(130, 5 + part)).round(2) * (random.random((130, 5 + part)) < 0.5)
        labels = np.where(x[:, 0] + random.normal(size=130) > 0, 1, -1)
        if format == "libsvm":
            write_libsvm(folder / f"{part}.libsvm", labels, x)
        else:
            lines = [f"{y} |u user{row % 7} |x a:{x[row, 0]} b:{x[row, 1]}\n" for row, y in enumerate(labels)]
            (folder / f"{part}.vw").write_text("".join(lines))


@pytest.mark.parametrize("format", ["libsvm", "vw"])
def test_sparse_rows_give_the_same_model(three, format):
    (folder := three.data / format).mkdir()
    write_sparse(folder, format)
    job = three.submit(three.register(folder)["id"], learner="linear", shard_rows=400)
    assert three.model_of(job) == fit(read_table(folder), "label", learner="linear", shard_rows=400)[0].to_bytes()


@pytest.mark.parametrize("kind", ["hive", "delta"])
def test_partitioned_tables_give_the_same_rows(three, kind):
    table = pa.table({"n": range(900), "shop": [f"0{n % 9}" for n in range(900)]})
    if kind == "hive":
        pq.write_to_dataset(table, three.data / kind, partition_cols=["shop"])
    else:
        write_deltalake(three.data / kind, table, partition_by=["shop"])
    where = "shop != '03' and n > 17"
    expected = plain(all_rows(read_table(three.data / kind, where=where)))
    assert rows_of(three, three.register(three.data / kind, where=where)) == expected


def test_only_a_new_file_is_parsed_and_deleting_empties_every_cache(three):
    earlier = cache_entries(three)
    folder = write_days(three.data / "growing", files=11)
    first = three.register(folder)
    write_csv(folder / "05b.csv", customers_for("churn", 150, finite=True))
    second = three.register(folder)
    refreshed = three.register(folder, refresh=True)
    assert [dataset["parsed_files"] for dataset in (first, second, refreshed)] == [11, 1, 12]
    assert len(cache_entries(three) - earlier) == 12
    for dataset in (first, second, refreshed):
        three.http.delete(f"/v1/datasets/{dataset['id']}").raise_for_status()
    assert cache_entries(three) == earlier


def test_a_bad_file_fails_the_data_set_with_its_name(three):
    folder = write_days(three.data / "bad", files=9)
    for path in sorted(folder.iterdir())[:3]:  # which go to three datasplits
        good = path.read_bytes()
        path.write_bytes(good + b"1,2,3,4,5,6,7\n")
        assert f"{path.name}', line" in three.register(folder, refresh=True)["detail"]
        path.write_bytes(good)


def test_a_scoring_job_writes_what_predict_does(three, days, tmp_path):
    model = fit(read_table(days), n_estimators=3)[0]
    (tmp_path / "model.json").write_bytes(model.to_bytes())
    job = three.finish(three.score(model=three.add_model(model), sources=[str(days)], where="age > 40", keep=["age"]))
    (part,) = job["output"]["parts"]
    expected = succeed("predict", tmp_path / "model.json", days, "--where=age > 40", "--keep=age")
    assert three.http.get(f"/v1/jobs/{job['id']}/parts/{part}").text == expected


def test_workers_that_cannot_reach_loopback_fetch_through_the_aggregator(own_cluster, monkeypatch):
    monkeypatch.setattr(WorkerContext, "is_hidden", lambda self, url: True)
    own_cluster.start(workers=1, datasplits=3)
    days = write_days(own_cluster.data / "days", files=9)
    dataset = own_cluster.register(days)
    stop(own_cluster, 0)
    job = train(own_cluster, dataset)
    assert own_cluster.model_of(job) == expected_model(read_table(days))
    assert 'operation="select_rows",status="200"' in own_cluster.http.get("/metrics").text
    scored = own_cluster.finish(own_cluster.score(model=own_cluster.job(job)["model"], dataset=dataset["id"]))
    assert (scored["state"], scored["rows"]) == ("succeeded", dataset["rows"])


def test_evicted_files_are_parsed_again_and_pinned_ones_stay_on_every_datasplit(own_cluster):
    own_cluster.start(workers=0, datasplits=3, env={"SHARDFIT_MAX_CACHE_BYTES": "1"})
    days, others, more = (write_days(own_cluster.data / name, files=6) for name in ("days", "others", "more"))
    dataset = own_cluster.register(days)
    entries = cache_entries(own_cluster)
    job = train(own_cluster, dataset)
    pins = 'count{operation="pin_datasets",status="204"} '

    def count_pins(url):
        return float(own_cluster.http.get(f"{url}/metrics").text.partition(pins)[2].split()[0])

    for url in own_cluster.datasplit_urls:  # the second call from now is sure to name the job's data set
        enough = wait_for(lambda url=url: count_pins(url), "pins") + 2
        wait_for(lambda url=url, enough=enough: count_pins(url) >= enough, "pins")
    evicted = own_cluster.register(others)
    kept = cache_entries(own_cluster)
    own_cluster.register(more)
    assert kept & cache_entries(own_cluster) == entries
    assert rows_of(own_cluster, evicted) == plain(all_rows(read_table(others)))
    own_cluster.add_workers(1)
    assert own_cluster.model_of(job) == expected_model(read_table(days))


@pytest.mark.parametrize("is_noticed", [True, False])
def test_a_file_that_changed_before_it_is_parsed_again_fails_the_job(own_cluster, hide_changes, is_noticed):
    if not is_noticed:
        hide_changes()
    own_cluster.start(workers=0, datasplits=2)
    days = write_days(own_cluster.data / "days", files=4)
    job = train(own_cluster, own_cluster.register(days))
    rename_a_city(days)
    stop(own_cluster, 1)
    own_cluster.add_workers(1)
    failed = own_cluster.finish(job)
    assert failed["state"] == "failed"
    assert ("has changed since" if is_noticed else "no longer hold the rows") in failed["detail"]


def test_a_datasplit_that_was_away_learns_of_deletions_and_refreshes(own_cluster, hide_changes):
    hide_changes()
    cluster = own_cluster
    cluster.start(workers=0, datasplits=2)
    days = write_days(cluster.data / "days", files=4)
    stale = cluster.register(days)
    deleted = cluster.register(write_days(cluster.data / "deleted", files=2))
    stop(cluster, 0)
    rename_a_city(days)
    refreshed = cluster.register(days, refresh=True)
    cluster.http.delete(f"/v1/datasets/{deleted['id']}").raise_for_status()
    cluster.aggregator.terminate()
    cluster.aggregator.wait()
    cluster.start_datasplit()
    cluster.start_aggregator()
    assert [one["id"] for one in cluster.http.get("/v1/datasets").json()["items"]] == [refreshed["id"], stale["id"]]
    assert rows_of(cluster, cluster.register(days)) == plain(all_rows(read_table(days)))
    assert fetch_rows(cluster, stale).status_code == 409


def test_data_sets_outlast_going_from_one_datasplit_to_two_and_back(own_cluster):
    cluster = own_cluster
    cluster.start(workers=1)
    days = write_days(cluster.data / "days", files=4)
    datasets = [cluster.register(days)]

    def restart_aggregator(urls):
        cluster.aggregator.terminate()
        cluster.aggregator.wait()
        cluster.datasplit_urls = urls
        cluster.start_aggregator()

    restart_aggregator([cluster.datasplit_url, f"http://127.0.0.1:{free_port()}"])
    cluster.start_datasplit(number=1)
    cluster.await_datasplits()
    assert cluster.model_of(train(cluster, datasets[0])) == expected_model(read_table(days))
    assert cluster.measure_datasplits("parsed_bytes")[1] == 0  # its files stay where they are cached
    datasets.append(cluster.register(days))
    assert cluster.measure_datasplits("parsed_bytes")[1] > 0
    restart_aggregator([cluster.datasplit_url])
    stop(cluster, 1)
    for dataset in datasets:
        assert cluster.model_of(train(cluster, dataset)) == expected_model(read_table(days))


def test_an_upload_waits_for_the_datasplit_that_has_it(own_cluster, tmp_path):
    cluster = own_cluster
    cluster.start(workers=0, datasplits=2)
    source = write_csv(tmp_path / "rows.csv", customers_for("churn", 900, finite=True))
    holder, other = cluster.live_datasplits()
    dataset = cluster.await_dataset(cluster.upload(source))
    job = train(cluster, dataset)
    stop(cluster, holder)
    cluster.add_workers(1)
    wait_for(lambda: "an uploaded file is on a datasplit that is away" in (cluster.job(job)["detail"] or ""), "detail")
    cluster.start_datasplit(number=holder)
    assert cluster.model_of(job) == expected_model(read_table(source))
    assert cluster.live_datasplits() == [other, holder]
    young = cluster.register(f"dataset:{dataset['id']}", where="age < 40")
    assert rows_of(cluster, young) == plain(all_rows(read_table(source, where="age < 40")))
    for one in (dataset, young):
        cluster.http.delete(f"/v1/datasets/{one['id']}").raise_for_status()
    assert list(cluster.folder.glob("datasplit*/uploads/*")) == []


def test_each_datasplit_applies_its_own_allow(own_cluster):
    own_cluster.start(workers=0, datasplits=2)
    days = write_days(own_cluster.data / "days", files=4)
    own_cluster.register(days)
    (_, follower) = own_cluster.live_datasplits()
    stop(own_cluster, follower)
    own_cluster.await_datasplits()
    own_cluster.allowed = [own_cluster.results]
    own_cluster.start_datasplit(number=follower)
    own_cluster.await_datasplits()
    detail = own_cluster.register(days)["detail"]
    assert "may not read" in detail
    assert own_cluster.datasplit_urls[follower] in detail


def test_a_datasplit_that_does_not_see_the_storage_is_named(own_cluster, monkeypatch):
    own_cluster.start(workers=0, datasplits=2)
    days = write_days(own_cluster.data / "days", files=4)
    # Only the lead reads in threads of this name.
    monkeypatch.setattr(SourceFile, "is_unchanged", lambda file: threading.current_thread().name.startswith("share"))
    follower = own_cluster.datasplit_urls[own_cluster.live_datasplits()[1]]
    assert f"see the same storage (on the datasplit at {follower})" in own_cluster.register(days)["detail"]


def test_a_datasplit_of_another_release_is_not_used(own_cluster, monkeypatch):
    own_cluster.start(workers=0, datasplits=2)
    monkeypatch.setattr(datasplit_pool, "__version__", "99")
    wait_for(lambda: not own_cluster.live_datasplits(), "the refusal")
    wait_for(lambda: "not datasplit 99" in own_cluster.http.get("/v1/datasets").json()["detail"], "the reason")


def test_replicas_share_a_volume_and_are_found_as_their_name_gains_addresses(own_cluster, monkeypatch):
    cluster, port, addresses = own_cluster, free_port(), []
    resolve = socket.getaddrinfo

    def resolve_replicas(host, *arguments, **options):
        hosts = addresses if host == "localhost" else [host]
        return [found for one in hosts for found in resolve(one, *arguments, **options)]

    def add_replica(host):
        cluster.datasplit_urls.append(f"http://{host}:{port}")
        state, allow = cluster.folder / "datasplit", [str(cluster.data)]
        replica = cluster._launch("datasplit", None, host=host, port=port, state=state, allow=allow, share_state=True)
        cluster.datasplits[len(addresses)] = replica
        addresses.append(host)
        cluster.await_datasplits()

    try:
        socket.create_server(("127.0.0.2", 0)).close()
    except OSError:
        pytest.skip("this system has only one loopback address")
    monkeypatch.setattr(socket, "getaddrinfo", resolve_replicas)
    cluster.datasplit_urls = [f"dns+http://localhost:{port}"]
    cluster.start_aggregator()
    cluster.datasplit_urls = []
    assert "no datasplit is found" in cluster.http.get("/v1/datasets").json()["detail"]
    add_replica("127.0.0.1")
    days = write_days(cluster.data / "days", files=12)
    cluster.register(days)
    add_replica("127.0.0.2")
    add_replica("127.0.0.3")
    dataset = cluster.register(days)
    assert 6 < dataset["parsed_files"] < 9  # the first keeps its share
    assert rows_of(cluster, dataset) == plain(all_rows(read_table(days)))
    assert sorted(path.name for path in cluster.folder.glob("datasplit/replica-*")) == ["replica-2", "replica-3"]


def test_the_setting_takes_commas_and_refuses_a_mix_with_loopback(monkeypatch):
    monkeypatch.setenv("SHARDFIT_DATASPLIT", "http://a:1, http://b:1,http://a:1")
    assert AggregatorSettings().datasplit == ["http://a:1", "http://b:1"]
    with pytest.raises(ValueError, match="either all or none must be on loopback"):
        AggregatorSettings(datasplit=["http://a:1", "http://127.0.0.1:1"])
