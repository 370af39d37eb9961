"""Where OAuth tokens come from, and how they are renewed."""

import base64
import os
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from eddyline_worker.config.secrets import mask
from eddyline_worker.config.settings import Connection
from eddyline_worker.errors import EddylineError
from eddyline_worker.kafka.client import oauth
from testkit.trial import DUMMY_AWS


def test_an_msk_token_is_signed_for_the_region_and_expires_in_seconds(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in DUMMY_AWS.items():
        monkeypatch.setenv(name, value)
    connection = Connection(brokers="b", msk_iam_region="eu-west-1")
    token, expires = oauth.token_source(connection)(None)
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query)
    assert query["X-Amz-Credential"][0].split("/")[::2] == ["DUMMYKEYID", "eu-west-1", "aws4_request"]
    assert 0 < expires - time.time() <= 900 and mask(token) == "***"

    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(EddylineError, match="no AWS credentials"):
        oauth.token_source(connection)


def test_a_token_file_is_read_again_and_may_be_missing_for_a_while(tmp_path, monkeypatch):
    monkeypatch.setattr(oauth, "_FILE_TOKEN_SECONDS", 0)
    path = tmp_path / "token"
    connection = Connection(brokers="b", oauth_token_file=str(path))
    with pytest.raises(EddylineError, match="cannot read --oauth-token-file"):
        oauth.token_source(connection)
    path.write_text("first-token\n")
    source = oauth.token_source(connection)
    path.unlink()
    assert source(None)[0] == "first-token"
    path.write_text("second-token\n")
    assert source(None)[0] == "second-token"
