"""AES-XTS on mlx5 cards: logins, data encryption keys (DEKs), and what a memory key does with one.

Printing an object shows no credential and no key.
"""

from __future__ import annotations

from pyverbs._arguments import expect, whole
from pyverbs._binding import converted, field, link, native
from pyverbs._codecs import one_of
from pyverbs.base import Resource, Struct
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5._packed import Packed, fitted, packed
from pyverbs.pyverbs_error import PyverbsUserError


class _Bytes:
    """A char array of that size, read without the zeros that fill it up."""

    def __init__(self, size: int, name: str) -> None:
        self.size, self.name = size, name

    def decode(self, raw: bytes) -> bytes:
        """What Python sees of the member."""
        return raw.rstrip(b"\0")

    def encode(self, value: Packed) -> bytes:
        """What the member holds of a value."""
        return fitted(value, self.size, self.name)


class _Flag:
    """A C bool."""

    def decode(self, raw: int) -> bool:
        """What Python sees of the member."""
        return bool(raw)

    def encode(self, value: bool) -> int:
        """What the member holds of a value."""
        return int(whole(value, "The flag") != 0)


class Mlx5CryptoLoginAttr(Struct, c_type="mlx5dv_crypto_login_attr"):
    """For `Mlx5Context.crypto_login`: a wrapped credential, and what the card checks it with."""

    __slots__ = ()
    credential = converted(_Bytes(48, "The credential"), show=None, doc="Wrapped with the import key.")
    credential_id = field(doc="Which of the card's credentials it must equal.")
    import_kek_id = field(doc="Which of the card's import keys wraps it, and the DEKs.")
    comp_mask = field()

    def __init__(self, credential: Packed, credential_id: int = 0, import_kek_id: int = 0) -> None:
        self.credential = packed(credential, "The credential")
        self.credential_id, self.import_kek_id = credential_id, import_kek_id


class Mlx5CryptoExtLoginAttr(Struct, c_type="mlx5dv_crypto_login_attr_ex"):
    """The same for an Mlx5CryptoLogin, which takes the first `credential_len` bytes of the credential."""

    __slots__ = ("_credential_",)
    credential_len = field()
    credential_id = field(doc="Which of the card's credentials it must equal.")
    import_kek_id = field(doc="Which of the card's import keys wraps it, and the DEKs.")

    def __init__(
        self, credential: Packed, credential_len: int, credential_id: int = 0, import_kek_id: int = 0
    ) -> None:
        self._credential_ = packed(credential, "The credential")
        self.credential_len = credential_len
        self.credential_id, self.import_kek_id = credential_id, import_kek_id

    @property
    def credential(self) -> bytes:
        """Wrapped with the import key."""
        return getattr(self, "_credential_", b"")

    @property
    def comp_mask(self) -> int:
        """Always 0."""
        return 0


class Mlx5CryptoLogin(Resource):
    """A session in which wrapped DEKs can be created. Closing it leaves them as they are."""

    def __init__(self, context: Context, crypto_attr: Mlx5CryptoExtLoginAttr) -> None:
        expect(crypto_attr, Mlx5CryptoExtLoginAttr, "Mlx5CryptoLogin: crypto_attr")
        credential, length = crypto_attr.credential, crypto_attr.credential_len
        if length > len(credential):
            raise PyverbsUserError(
                f"credential_len is {length}, but the credential has {len(credential)} bytes"
            )
        self._create_(context, credential[:length], crypto_attr.credential_id, crypto_attr.import_kek_id)
        self._depend_on_(context)

    @native(failure="Failed to query the crypto login")
    def query(self) -> int:
        """Return its `mlx5dv_crypto_login_state`."""

    @native(failure="Failed to create CryptoLoginObj")
    def _create_(
        self, context: Context, credential: bytes, credential_id: int, import_kek_id: int
    ) -> None: ...


class Mlx5DEKInitAttr(Struct, c_type="mlx5dv_dek_init_attr"):
    """What a DEK is made of. `key` is both halves of an XTS key, and then its tag if it has one.

    With MLX5DV_DEK_INIT_ATTR_CRYPTO_LOGIN in `comp_mask`, it is wrapped exactly if there is a `crypto_login`.
    """

    __slots__ = ("_links_",)
    key_size = field(show=one_of(dv.mlx5dv_crypto_key_size))
    has_keytag = converted(_Flag())
    key_purpose = field(show=one_of(dv.mlx5dv_crypto_key_purpose))
    comp_mask = field()
    pd = link(PD, doc="The PD of the memory keys that may use it.")
    crypto_login = link(Mlx5CryptoLogin, doc="The session whose import key wraps it.")
    _opaque_ = converted(_Bytes(8, "opaque"), "opaque", show=None)
    _key_ = converted(_Bytes(128, "The key"), "key", show=None)

    def __init__(
        self,
        pd: PD,
        key_size: int,
        has_keytag: bool = False,
        key_purpose: int = 0,
        opaque: Packed = b"",
        key: Packed = b"",
        comp_mask: int = 0,
        crypto_login: Mlx5CryptoLogin | None = None,
    ) -> None:
        expect(pd, PD, "Mlx5DEKInitAttr: pd")
        self.pd, self.crypto_login, self.comp_mask = pd, crypto_login, comp_mask
        self.key_size, self.has_keytag, self.key_purpose = key_size, has_keytag, key_purpose
        self._opaque_, self._key_ = packed(opaque, "opaque"), packed(key, "The key")

    @property
    def opaque(self) -> str:
        """A label of the program's own, which the card keeps in the clear."""
        return self._opaque_.decode(errors="replace")

    @property
    def key(self) -> str:
        """The key in hexadecimal, without the zeros at its end."""
        return self._key_.hex()


class Mlx5DEKAttr(Struct, c_type="mlx5dv_dek_attr"):
    """What `Mlx5DEK.query` returns."""

    __slots__ = ()
    state = field(show=one_of(dv.mlx5dv_dek_state))
    opaque = converted(_Bytes(8, "opaque"), show=None, doc="The label that it was created with.")
    comp_mask = field()


class Mlx5DEK(Resource):
    """A data encryption key on the card."""

    def __init__(self, ctx: Context, dek_init_attr: Mlx5DEKInitAttr) -> None:
        expect(dek_init_attr, Mlx5DEKInitAttr, "Mlx5DEK: dek_init_attr")
        self._create_(ctx, dek_init_attr, dek_init_attr.pd, dek_init_attr.crypto_login)
        self._depend_on_(dek_init_attr.pd)

    @native(failure="Failed to query the dek")
    def query(self) -> Mlx5DEKAttr:
        """Return its state and its label."""

    @native(failure="Failed to create DEK")
    def _create_(
        self, ctx: Context, attr: Mlx5DEKInitAttr, pd: PD | None, crypto_login: Mlx5CryptoLogin | None
    ) -> None: ...


class Mlx5CryptoAttr(Struct, c_type="mlx5dv_crypto_attr"):
    """How a memory key encrypts, for `Mlx5QP.wr_set_mkey_crypto`."""

    __slots__ = ("_links_",)
    crypto_standard = field(show=one_of(dv.mlx5dv_crypto_standard))
    encrypt_on_tx = converted(
        _Flag(), doc="Whether memory holds the plain text, and the wire the cipher text."
    )
    signature_crypto_order = field(show=one_of(dv.mlx5dv_signature_crypto_order))
    data_unit_size = field(show=one_of(dv.mlx5dv_block_size), doc="The tweak grows by one after each unit.")
    comp_mask = field()
    dek = link(Mlx5DEK, doc="The key to encrypt with.")
    _initial_tweak_ = converted(_Bytes(16, "initial_tweak"), "initial_tweak", show=None)
    _keytag_ = converted(_Bytes(8, "keytag"), "keytag", show=None)

    def __init__(
        self,
        crypto_standard: int = 0,
        encrypt_on_tx: bool = False,
        signature_crypto_order: int = 0,
        data_unit_size: int = 0,
        initial_tweak: Packed = b"",
        dek: Mlx5DEK | None = None,
        keytag: Packed = b"",
        comp_mask: int = 0,
    ) -> None:
        self.crypto_standard, self.encrypt_on_tx = crypto_standard, encrypt_on_tx
        self.signature_crypto_order, self.data_unit_size = signature_crypto_order, data_unit_size
        self.dek, self.comp_mask = dek, comp_mask
        self._initial_tweak_, self._keytag_ = packed(initial_tweak, "initial_tweak"), packed(keytag, "keytag")

    @property
    def initial_tweak(self) -> str:
        """The tweak of the first unit in hexadecimal, without the zeros at its end."""
        return self._initial_tweak_.hex()

    @property
    def keytag(self) -> str:
        """The tag that the DEK must have, in the same form."""
        return self._keytag_.hex()
