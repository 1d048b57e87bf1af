import pytest

from agent.config.loading import load_config
from agent.config.schema import ConfigError

PEER = '[peers.tps]\nae_title = "TPS"\nhost = "tps"\n'


def load(folder, text, encoding="utf-8"):
    (folder / "c.toml").write_bytes(text.encode(encoding))
    return load_config(folder / "c.toml")


def test_paths_are_relative_to_the_file(tmp_path):
    assert (
        load(tmp_path, 'data_dir = "store"\n[console]\nport = 8080').data_dir == tmp_path / "store"
    )


def test_a_file_from_notepad_reads_the_same(tmp_path):
    assert load(tmp_path, PEER.replace("\n", "\r\n"), "utf-8-sig") == load(tmp_path, PEER)


def test_a_default_rule_is_changed_key_by_key(tmp_path):
    rule = load(tmp_path, "[rules.planning-ct.when]\nslices = { at_least = 50 }").rules[
        "planning-ct"
    ]
    assert rule.pipeline == "ct"
    assert rule.when["slices"].at_least == 50
    assert "plane" in rule.when


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[listen]\nquiet_second = 2", "listen: unknown key `quiet_second`. Did you mean `quiet_s"),
        ("[Listen]", "Did you mean `listen`"),
        ("[listen]\nport = 99999", "listen.port: .* 65535"),
        ("[listen]\nport = true", "listen.port"),
        ("[listen\n", "not valid TOML.*line 1"),
        ('[listen]\nae_title = "A_TITLE_THAT_IS_TOO_LONG"', "at most 16 characters"),
        (PEER + 'send = ["RTSTRUCT"]', "peers.tps: a peer with `send` needs a `port`"),
        (PEER + 'port = 1\nsend = ["RTDOSE"]', "'RTSTRUCT', 'SEG', 'SR'"),
        (PEER + 'rules = ["nope"]', "there is no rule nope"),
        (PEER + 'structures.Parotid_L.name = "Öron"', "must be ASCII"),
        (PEER + 'structures.parotid_l.name = "x"', "Did you mean `Parotid_L`"),
        ('[rules.planning-ct]\ndestinations = ["tps"]', "tps is not a peer with `send`"),
        ('[rules.planning-ct.when]\nstationname = "x"', "Did you mean `StationName`"),
        ("[rules.planning-ct.when]\nslices = { min = 3 }", "unknown key `min`"),
        ('[rules.planing-ct]\nrelease = "review"', "Did you mean `planning-ct`"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        load(tmp_path, PEER, "utf-16")
