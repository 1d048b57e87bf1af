from agent.tools.batch import open_batch


def test_work_on_folders_has_no_party_of_any_kind(site):
    site.configure('[dicomweb.pacs]\nurl = "http://127.0.0.1:9"\nsend = ["SR"]\nretrieve = true')
    with open_batch(site.config) as batch:
        assert (batch.config.destinations, batch.config.senders) == ({}, {})
