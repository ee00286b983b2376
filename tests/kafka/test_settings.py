import subprocess
import sys

import pytest

from stream_nb.errors import InputError
from stream_nb.kafka import connect
from stream_nb.kafka.kafka_python.connection import options
from stream_nb.settings.loading import load_settings
from tests.support.kafka import free_ports

SASL = ["kafka.security_protocol=sasl_ssl", "kafka.sasl_username=me"]
LOGIN = [*SASL, "kafka.sasl_password=hush"]
IAM = ["kafka.security_protocol=sasl_ssl", "kafka.sasl_mechanism=aws_msk_iam"]


def load(*assignments, **environ):
    return load_settings(None, assignments, environ=environ)


def test_options_arrive_by_any_spelling_and_get_the_clients_types():
    settings = load(
        "kafka.options.linger.ms=20",
        'kafka.options."client.rack"=007',
        "kafka.options.check_crcs=False",
        STREAM_NB_KAFKA__OPTIONS__COMPRESSION_TYPE="zstd",
    )
    assert options(settings.kafka) == {
        "linger_ms": 20,
        "client_rack": "007",
        "check_crcs": False,
        "compression_type": "zstd",
    }


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("enable.auto.commit=true", "exactly-once"),
        ("isolation_level=read_uncommitted", "exactly-once"),
        ("topic.acks=1", "exactly-once"),
        ("session.timeout.ms=1", "use kafka.session_timeout_ms"),
        ("api.version='2.3'", "cannot fence"),
        ("api.version.request=false", "cannot fence"),
        ("no.such.thing=hush", r"no\.such\.thing"),
        ("linger.ms=hush", "linger|queue.buffering"),
    ],
)
def test_a_bad_option_is_refused_by_name(client, option, message):
    servers = f"kafka.bootstrap_servers=127.0.0.1:{free_ports(1)[0]}"
    settings = load(servers, f"kafka.client={client}", f"kafka.options.{option}")
    with pytest.raises(InputError, match=message) as raised:
        connect(settings.kafka).partition_counts([])
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["kafka.bootstrap_servers=kafka:port"], "host:port"),
        (["kafka.bootstrap_servers=kafka:99999"], "host:port"),
        (["kafka.input=my events"], "cannot name a topic"),
        (["kafka.group=my group"], "name a topic in state"),
        (["kafka.ssl_ca_file=ca.pem"], "ssl_ca_file has no effect"),
        (["kafka.sasl_password=hush"], "sasl_password has no effect"),
        (SASL, "SASL needs"),
        ([*SASL, "kafka.sasl_password=hush", "kafka.sasl_password_file=x"], "not both"),
        ([*LOGIN, "kafka.sasl_mechanism=OAUTHBEARER"], "needs sasl_oauth_token_url"),
        ([*LOGIN, "kafka.sasl_oauth_scope=kafka"], "unless sasl_mechanism is OAUTHBEARER"),
        (["kafka.sasl_oauth_token_url=https://me:hush@login/token"], "no password in it"),
        (["kafka.sasl_oauth_extensions=auth=hush"], "expected name=value"),
        (IAM, "needs sasl_aws_region"),
        ([*IAM, "kafka.sasl_password=hush"], "no username or password"),
        (["kafka.security_protocol=SSL", "kafka.ssl_key_file=x"], "needs ssl_cert_file"),
        (["registry.url=registry:8081"], "expected an address"),
        (["registry.url=https://me:hush@registry"], "not in the address"),
        (["registry.password=hush"], "needs username"),
    ],
)
def test_settings_that_cannot_work_are_refused(assignments, message):
    with pytest.raises(InputError, match=message) as raised:
        load(*assignments)
    assert "hush" not in str(raised.value)


def test_addresses_as_people_write_them():
    settings = load("kafka.bootstrap_servers=PLAINTEXT://a:1, b ,c.example:3,[::1]:4")
    assert settings.kafka.bootstrap_servers == ("a:1", "b:9092", "c.example:3", "[::1]:4")


@pytest.mark.parametrize("service", ["b-1.shop.ab12.c3.kafka", "boot-ab12.c1.kafka-serverless"])
def test_the_region_of_msk_is_read_from_a_servers_name(service):
    servers = f"kafka.bootstrap_servers={service}.eu-west-1.amazonaws.com:9098"
    assert load(*IAM, servers).kafka.aws_region == "eu-west-1"


def test_secrets_come_from_variables_or_files_and_are_never_shown(tmp_path):
    settings = load(*SASL, "kafka.options.a=hush", STREAM_NB_KAFKA__SASL_PASSWORD="hush")
    assert settings.kafka.read_sasl_password() == "hush"
    assert "hush" not in repr(settings) + settings.kafka.model_dump_json()

    file = tmp_path / "password"
    kafka = load(*SASL, f"kafka.sasl_password_file={file}").kafka
    with pytest.raises(InputError, match=f"{file}: cannot read"):
        kafka.read_sasl_password()
    file.write_bytes(b"\xef\xbb\xbf two words \r\n")
    assert kafka.read_sasl_password() == " two words "


def test_only_the_chosen_client_is_imported(client):
    program = (
        "import sys; from stream_nb.kafka import KafkaSettings, connect;"
        f"connect(KafkaSettings(client={client!r}));"
        "print(*{'kafka', 'confluent_kafka'} & set(sys.modules))"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert imported == ["confluent_kafka" if client == "confluent" else "kafka"]
