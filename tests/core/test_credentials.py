import pytest

from kerasrec.core import credentials
from kerasrec.core.credentials import public_part, without_secrets
from tests.remote_access import forgetting_access


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("sftp://ann:p@ss@host:22/a@2", "sftp://host:22/a@2"),
        ("'ftp://a:b@x/1' and ftp://c@y.", "'ftp://x/1' and ftp://y."),
        ("https://h/a.zip?X-Amz-Date=2&X-Amz-Signature=1.", "https://h/a.zip."),
        ("https://h/a?sv=1&se=2&sig=x%3D, then", "https://h/a, then"),
        ("https://h/a?id=3&access_token=x", "https://h/a?id=3"),
        ("https://h/a?AWSAccessKeyId=a&Signature=b&Expires=1", "https://h/a"),
        ("https://h/export?key=abc", "https://h/export"),
    ],
)
def test_logins_and_signatures_are_stripped(text, shown):
    assert without_secrets(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/token?.png",
        "abfs://container@account.dfs.core.windows.net/a",
        "hf://datasets/ann/pets@main/a",
        "https://h/uc?id=1&author=ann&st=2",
        "/data/ann@home?key=1",
    ],
)
def test_what_names_a_place_stays(text):
    assert without_secrets(text) == text


def test_a_secret_that_a_server_quotes_is_hidden():
    with forgetting_access():
        credentials.note_secrets({"token": "anon", "client_kwargs": {"aws_access_key_id": "A" * 9}})
        assert credentials.fit_to_show(f"canon: no key {'A' * 9}") == "canon: no key ***"


def test_only_known_options_are_public():
    given = {"anon": False, "new_kind": "x", "client_kwargs": {"endpoint_url": "http://a:b@h"}}
    public = {"anon": False, "client_kwargs": {"endpoint_url": "http://h"}}
    assert public_part(given | {"headers": {"Authorization": "x"}}) == public
