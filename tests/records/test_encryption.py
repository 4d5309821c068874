"""Values encrypted under `encryptionKey`."""

import pytest

from sidecar.auth.encryption import Cipher

OLD, NEW = b"old key", b"new key"
VALUE = {"token": "secret-token"}


def test_a_value_decrypts_only_with_its_key_and_context():
    text = Cipher([OLD]).encrypt(VALUE, "grant", "alice")
    assert "secret" not in text and text != Cipher([OLD]).encrypt(VALUE, "grant", "alice")
    assert Cipher([OLD]).decrypt(text, "grant", "alice") == VALUE
    assert Cipher([OLD]).decrypt(text, "grant", "bob") is None
    assert Cipher([OLD]).decrypt(text, "granta", "lice") is None
    assert Cipher([NEW]).decrypt(text, "grant", "alice") is None


def test_the_first_key_encrypts_and_any_decrypts():
    rotating, text = Cipher([NEW, OLD]), Cipher([OLD]).encrypt(VALUE, "grant")
    assert (rotating.decrypt(text, "grant"), rotating.is_current(text)) == (VALUE, False)
    assert Cipher([NEW]).decrypt(rotating.encrypt(VALUE, "grant"), "grant") == VALUE


@pytest.mark.parametrize(
    "damage", [lambda t: t[:-2], lambda t: t + "=", lambda t: t + "é", lambda t: t[:11], len]
)
def test_a_damaged_text_is_no_value(damage):
    cipher = Cipher([OLD])
    assert cipher.decrypt(damage(cipher.encrypt(VALUE, "grant")), "grant") is None
