"""The Dockerfile, the compose file and the manifests, through their tools' parsers and schemas."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import ByteSize, TypeAdapter

from stream_nb.backtest.simulation import Simulation, simulate
from stream_nb.settings.loading import load_settings, validate_settings
from stream_nb.worker.memory import needed_bytes
from tests.deploy.files import DEPLOY, ROOT, run
from tests.support.hub import NAME, serving

KUBERNETES_VERSION = "1.34"
TOKEN_VARIABLE = "STREAM_NB_REVIEW__TOKEN"


def composed(tool, *flags, **variables):
    command = [tool("docker-compose"), "-f", DEPLOY / "compose.yaml", *flags]
    environment = {key: value for key, value in os.environ.items() if key != "REVIEW_TOKEN"}
    config = run(*command, "config", "--format=json", env=environment | variables)
    return json.loads(config)["services"]


def settings_of(container):
    variables = {own["name"]: own["value"] for own in container["env"] if "value" in own}
    return load_settings(DEPLOY / "kubernetes/stream-nb.toml", environ=variables)


@pytest.fixture(scope="module")
def services(tool):
    return composed(tool, "--profile=review", REVIEW_TOKEN="from-the-shell")


@pytest.fixture(scope="module")
def with_components(tool, tmp_path_factory):
    """Gives the manifests by kind and name, with every optional component."""
    copy = shutil.copytree(DEPLOY / "kubernetes", tmp_path_factory.mktemp("deploy") / "kubernetes")
    before, marker, after = (copy / "kustomization.yaml").read_text().partition("# components:")
    (copy / "kustomization.yaml").write_text(before + marker[2:] + after.replace("\n# ", "\n"))
    built = yaml.safe_load_all(run(tool("kustomize"), "build", copy))
    return {(part["kind"], part["metadata"]["name"]): part for part in built}


@pytest.fixture(scope="module")
def manifests(tool):
    built = yaml.safe_load_all(run(tool("kustomize"), "build", DEPLOY / "kubernetes"))
    return {manifest["kind"]: manifest for manifest in built}


@pytest.fixture(scope="module")
def image(instructions):
    """Gives the last stage's user, volume and variables."""
    last = {instruction.cmd: instruction.value for instruction in instructions}
    variables = dict(zip(last["ENV"][::2], last["ENV"][1::2], strict=True))
    return {"USER": last["USER"][0], "VOLUME": last["VOLUME"][0], "ENV": variables}


def test_the_image_runs_as_a_plain_user(instructions):
    last = {instruction.cmd: instruction for instruction in instructions}
    assert int(last["USER"].value[0].partition(":")[0]) >= 1000
    # In the other form a shell would keep SIGTERM from the worker.
    assert last["ENTRYPOINT"].json
    assert last["CMD"].json


def test_the_build_context_holds_what_the_image_copies(instructions):
    copies = [step for step in instructions if step.cmd == "COPY" and not step.flags]
    sources = {source for copy in copies for source in copy.value[:-1]}
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    assert sources == {pattern[1:] for pattern in patterns if pattern.startswith("!")}
    assert all((ROOT / source).exists() for source in sources)


def test_the_image_pins_every_dependency_within_its_bounds(instructions):
    install = next(step.value[0] for step in instructions if step.cmd == "RUN")
    assert "--constraint /src/constraints.txt" in install
    lines = (DEPLOY / "constraints.txt").read_text().splitlines()
    # Anything but a name and a version, such as an index or a path, fails to match.
    found = [re.fullmatch(r"([\w.-]+)==([\w.]+)", line) for line in lines if line[0] != "#"]
    pins = {canonicalize_name(pin[1]): pin[2] for pin in found}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (extras,) = re.findall(r'"/src(\[.*\])"', install)
    wanted = list(map(Requirement, [*project["dependencies"], project["name"] + extras]))
    for needed in wanted:  # which grows
        if needed.name == project["name"]:
            for extra in needed.extras:
                wanted += map(Requirement, project["optional-dependencies"][extra])
        elif not needed.marker or needed.marker.evaluate({"python_version": "3.11"}):
            assert pins[canonicalize_name(needed.name)] in needed.specifier, needed


def test_the_images_kernels_are_compiled_and_used_for_any_processor(instructions):
    base = next(step for step in instructions if step.cmd in ("ENV", "RUN")).value
    assert dict(zip(base[::2], base[1::2], strict=True))["NUMBA_CPU_NAME"] == "generic"
    assert [step.value[0] for step in instructions if step.cmd == "FROM"][1:] == ["base", "base"]


def test_the_image_keeps_its_encoder_where_the_last_stage_looks(instructions):
    base, build = ([step for step in instructions if step.cmd == cmd] for cmd in ("ENV", "RUN"))
    home = dict(zip(base[0].value[::2], base[0].value[1::2], strict=True))["HF_HOME"]
    (copy,) = (step for step in instructions if step.cmd == "COPY" and step.flags)
    assert Path(home).is_relative_to(copy.value[0])
    assert "embeddings]" in build[0].value[0]
    arguments = [step.value[0].partition("=")[0] for step in instructions if step.cmd == "ARG"]
    assert arguments == ["ENCODER", "ENCODING"]
    assert any('fetch_encoder.py "$ENCODER" "$ENCODING"' in step.value[0] for step in build)


def test_an_encoder_fetched_for_the_image_needs_no_hub_and_no_new_table(tmp_path):
    def fetch(*arguments):
        command = [sys.executable, DEPLOY / "image/fetch_encoder.py", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    home = tmp_path / "home"
    with serving(tmp_path / "repository") as hub:
        environment = {key: value for key, value in os.environ.items() if "HF_" not in key}
        environment |= {"HF_HOME": str(home), "HF_ENDPOINT": hub.url}
        assert fetch("", "full").returncode == 0
        assert "ENCODING must be" in fetch(NAME, "fast").stderr
        assert not hub.requests
        first = fetch(NAME, "static")
        assert "Fetching" in first.stderr
        assert "making the static table" in first.stderr
        hub.requests.clear()
        again = fetch(NAME, "static")
    assert (again.returncode, again.stdout, again.stderr) == (0, first.stdout, "")
    assert not hub.requests


def test_compose_publishes_on_loopback_only(services):
    assert set(services) == {"kafka", "worker", "review", "feed", "prometheus", "grafana"}
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_compose_mounts_only_what_exists(services):
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    folders = [mount for mount in mounts if mount["type"] == "bind"]
    assert folders
    assert all((DEPLOY / mount["source"]).is_dir() and mount["read_only"] for mount in folders)


def test_the_image_keeps_its_cache_on_a_volume_of_its_user(instructions, image):
    settings = load_settings(environ=image["ENV"])
    assert Path(settings.worker.directory).parent == Path(image["VOLUME"])
    user, group = image["USER"].split(":")
    commands = [instruction.value[0] for instruction in instructions if instruction.cmd == "RUN"]
    assert f"install -d -o {user} -g {group} -m 700 {image['VOLUME']}" in commands


def test_compose_gives_the_workers_a_named_volume(services, image):
    (mount,) = services["worker"]["volumes"]
    assert (mount["type"], mount["source"], mount["target"]) == ("volume", "cache", image["VOLUME"])
    assert not mount.get("read_only")


def test_the_lone_broker_of_compose_never_restarts_on_old_data(services):
    kafka = services["kafka"]
    assert kafka["environment"]["KAFKA_LOG_DIRS"] in [
        mount.partition(":")[0] for mount in kafka["tmpfs"]
    ]
    assert services["worker"]["depends_on"]["kafka"]["restart"]


def test_the_services_of_compose_find_each_other(services):
    settings = load_settings(environ=services["worker"]["environment"])
    advertised = services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(",")
    assert f"INTERNAL://{settings.kafka.bootstrap_servers[0]}" in advertised
    (job,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    (target,) = job["dns_sd_configs"]
    assert (target["names"], target["port"]) == (["worker"], settings.metrics.port)
    assert settings.metrics.host == "0.0.0.0"
    assert services["worker"]["read_only"]
    assert services["worker"]["tmpfs"] == ["/tmp"]


def test_compose_runs_the_review_page_only_on_request_and_has_no_token_of_its_own(tool, services):
    assert set(composed(tool)) == set(services) - {"review"}
    assert not composed(tool, "--profile=review")["review"]["environment"][TOKEN_VARIABLE]
    assert services["review"]["environment"][TOKEN_VARIABLE] == "from-the-shell"
    for key in ("read_only", "tmpfs", "cap_drop", "security_opt"):
        assert services["review"][key] == services["worker"][key]


def test_the_review_page_of_compose_fits_its_settings(services):
    review = services["review"]
    settings = load_settings(environ=review["environment"])
    workers = load_settings(environ=services["worker"]["environment"])
    assert (settings.kafka, settings.audit) == (workers.kafka, workers.audit)
    assert settings.review.host == "0.0.0.0"
    assert settings.review.token.get_secret_value() == "from-the-shell"
    assert [port["target"] for port in review["ports"]] == [settings.review.port]
    assert f":{settings.review.port}/readyz" in review["healthcheck"]["test"][-1]


def test_the_feed_of_compose_leaves_some_labels_to_reviewers(services):
    assert load_settings(environ=services["worker"]["environment"]).audit.share
    stream = msgspec.json.Encoder().encode_lines(simulate(Simulation(label_delay=5), 100))
    _, sieve, _ = services["feed"]["command"][-1].split("|")
    fed = list(map(json.loads, run("sh", "-c", sieve, input=stream.decode()).splitlines()))
    assert [sum(key in record for record in fed) for key in ("features", "label")] == [100, 90]


def test_the_manifests_meet_the_schemas_of_kubernetes(manifests, library):
    validate = library("kubernetes_validate").validate
    assert set(manifests) == {
        "ConfigMap",
        "StatefulSet",
        "Service",
        "NetworkPolicy",
        "PodDisruptionBudget",
    }
    for manifest in manifests.values():
        validate(manifest, KUBERNETES_VERSION, strict=True)


def test_the_pod_fits_its_config(manifests):
    pod = manifests["StatefulSet"]["spec"]["template"]["spec"]
    (worker,) = pod["containers"]
    ((file, text),) = manifests["ConfigMap"]["data"].items()
    settings = validate_settings(tomllib.loads(text))
    mounts = {mount["name"]: mount["mountPath"] for mount in worker["volumeMounts"]}
    assert worker["args"][-1] == f"{mounts['config']}/{file}"
    assert worker["ports"] == [{"name": "metrics", "containerPort": settings.metrics.port}]
    assert settings.metrics.host == "0.0.0.0"
    assert pod["terminationGracePeriodSeconds"] * 1000 > 2 * settings.kafka.session_timeout_ms
    assert worker["securityContext"]["readOnlyRootFilesystem"]
    assert mounts["tmp"] == "/tmp"


def test_the_pod_has_the_memory_that_check_asks_for_with_no_cap_on_real_classes(
    manifests, with_components
):
    for workers in (manifests["StatefulSet"], with_components["StatefulSet", "stream-nb"]):
        (worker,) = workers["spec"]["template"]["spec"]["containers"]
        settings = settings_of(worker)
        assert settings.model.max_classes == validate_settings({}).model.max_classes
        memory = worker["resources"]["limits"]["memory"]
        assert worker["resources"]["requests"]["memory"] == memory
        assert (
            0.6 < needed_bytes(settings) / TypeAdapter(ByteSize).validate_python(memory + "B") < 1
        )


def test_the_predict_api_is_served_with_a_token(with_components):
    (worker,) = with_components["StatefulSet", "stream-nb"]["spec"]["template"]["spec"][
        "containers"
    ]
    api = settings_of(worker).api
    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in worker["volumeMounts"]}
    assert {"name": "api", "containerPort": api.port} in worker["ports"]
    assert (api.host, api.token_file) == ("0.0.0.0", mounts["secrets"] / "api-token")


def test_each_port_has_a_service_and_is_open_only_to_named_callers(with_components, library):
    def of_kind(*kinds):
        found = [part for (kind, _), part in with_components.items() if kind in kinds]
        for part in found:
            library("kubernetes_validate").validate(part, KUBERNETES_VERSION, strict=True)
        return [part["spec"] for part in found]

    services, policies = of_kind("Service"), of_kind("NetworkPolicy")
    for pod in (spec["template"] for spec in of_kind("StatefulSet", "Deployment")):
        labels, (container,) = pod["metadata"]["labels"], pod["spec"]["containers"]
        ports = {port["name"] for port in container["ports"]}
        serving = [service for service in services if service["selector"] == labels]
        assert {port["targetPort"] for service in serving for port in service["ports"]} == ports
        own = [policy for policy in policies if policy["podSelector"]["matchLabels"] == labels]
        rules = [rule for policy in own for rule in policy["ingress"]]
        assert {port["port"] for rule in rules for port in rule["ports"]} == ports
        # An empty list of callers, or an empty selector, would let everyone in.
        assert all(rule["from"] for rule in rules)
        assert all(any(caller.values()) for rule in rules for caller in rule["from"])


def test_each_pod_can_write_to_a_volume_that_holds_the_whole_cap(manifests, image):
    workers = manifests["StatefulSet"]["spec"]
    pod, (claim,) = workers["template"]["spec"], workers["volumeClaimTemplates"]
    mount = {"name": claim["metadata"]["name"], "mountPath": image["VOLUME"]}
    assert mount in pod["containers"][0]["volumeMounts"]
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"]["fsGroup"] == int(image["USER"].partition(":")[2])
    size = TypeAdapter(ByteSize).validate_python
    cap = tomllib.loads(manifests["ConfigMap"]["data"]["stream-nb.toml"])["labels"][
        "max_disk_bytes"
    ]
    assert size(claim["spec"]["resources"]["requests"]["storage"] + "B") > 1.3 * size(cap)


def test_a_pod_has_a_stable_name_and_uses_it_as_its_client_id(manifests):
    workers, service = manifests["StatefulSet"]["spec"], manifests["Service"]
    assert workers["serviceName"] == service["metadata"]["name"]
    assert service["spec"]["selector"] == workers["selector"]["matchLabels"]
    (variable,) = workers["template"]["spec"]["containers"][0]["env"]
    assert variable["valueFrom"] == {"fieldRef": {"fieldPath": "metadata.name"}}
    options = load_settings(environ={variable["name"]: "stream-nb-1"}).kafka.options
    assert options["client.id"].get_secret_value() == "stream-nb-1"


def test_no_probe_ends_a_pod_for_a_long_restore(manifests):
    (worker,) = manifests["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    paths = [
        worker[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")
    ]
    assert paths == ["/livez", "/livez", "/readyz"]


def test_the_optional_components_fit_the_workers(manifests, with_components):
    built = {kind: part for (kind, name), part in with_components.items() if name == "stream-nb"}
    workers, scaling = built["StatefulSet"], built["ScaledObject"]["spec"]
    assert "replicas" not in workers["spec"]
    assert scaling["scaleTargetRef"]["name"] == workers["metadata"]["name"]
    assert scaling["scaleTargetRef"]["kind"] == workers["kind"]
    assert built["PodMonitor"]["spec"]["selector"] == workers["spec"]["selector"]
    kafka = tomllib.loads(manifests["ConfigMap"]["data"]["stream-nb.toml"])["kafka"]
    watched = scaling["triggers"][0]["metadata"]
    assert (watched["consumerGroup"], watched["topic"]) == (kafka["group"], kafka["input"])


def test_one_review_server_runs_apart_from_the_workers(with_components, library):
    review, service = (with_components[it, "stream-nb-review"] for it in ("Deployment", "Service"))
    for manifest in (review, service):
        library("kubernetes_validate").validate(manifest, KUBERNETES_VERSION, strict=True)
    assert (review["spec"]["replicas"], review["spec"]["strategy"]) == (1, {"type": "Recreate"})
    labels = review["spec"]["template"]["metadata"]["labels"]
    assert service["spec"]["selector"] == labels
    for kind in ("Service", "PodDisruptionBudget", "PodMonitor", "StatefulSet"):
        selector = with_components[kind, "stream-nb"]["spec"]["selector"]
        assert not selector.get("matchLabels", selector).items() <= labels.items()


def test_the_review_pod_is_built_and_hardened_like_a_workers(with_components):
    keys = ("Deployment", "stream-nb-review"), ("StatefulSet", "stream-nb")
    pod, workers = (with_components[key]["spec"]["template"]["spec"] for key in keys)
    (review,), (worker,) = pod["containers"], workers["containers"]
    assert pod["volumes"][0] == workers["volumes"][0]  # the config, with the hash in its name
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["securityContext"].items() <= workers["securityContext"].items()
    assert pod["automountServiceAccountToken"] is pod["enableServiceLinks"] is False
    for key in ("image", "securityContext"):
        assert review[key] == worker[key]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert review[probe]["httpGet"] == worker[probe]["httpGet"] | {"port": "http"}


def test_the_review_pod_fits_its_settings(with_components, image):
    pod = with_components["Deployment", "stream-nb-review"]["spec"]["template"]["spec"]
    (review,) = pod["containers"]
    variables = image["ENV"] | {variable["name"]: variable["value"] for variable in review["env"]}
    settings = load_settings(DEPLOY / "kubernetes/stream-nb.toml", environ=variables)
    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in review["volumeMounts"]}
    assert review["args"] == ["stream-nb", "review", "-c", f"{mounts['config']}/stream-nb.toml"]
    assert review["ports"] == [{"name": "http", "containerPort": settings.review.port}]
    assert settings.review.host == "0.0.0.0"
    assert settings.review.token_file == mounts["secrets"] / "review-token"
    assert Path(settings.worker.directory).is_relative_to(mounts["tmp"])
