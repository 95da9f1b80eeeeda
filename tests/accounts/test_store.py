"""The tables for signing in, on every engine."""

from msgspec.structs import replace

from hopline.accounts.models import Identity, Invitation, Purpose, SecondFactor, User, UserToken
from hopline.accounts.store import open_account_store
from hopline.auth.models import TeamRole

LONGEST = Identity(0, 1, "i" * 255, "S" * 255, 0.5)
RECORDS = {
    "users": User(0, "zoë@example.com", "Zoë", "", (), True, 0.5, is_email_unproven=True),
    "invitations": Invitation(0, "李@example.com", (), 1, TeamRole.VIEWER, bytes(32), 2, 3, 0, 1),
    "user_tokens": UserToken(0, 1, Purpose.SIGN_IN, b"\xff" * 32, None, None, 0.5),
    "identities": LONGEST,
    "second_factors": SecondFactor(0, 1, "SECRET", 60_000_000, ("ab", "cd"), 5, 0.5),
}


def test_records_come_back_whole_and_subjects_differ_by_case(database):
    with open_account_store(database).writing() as tables:
        for name, record in RECORDS.items():
            stored = getattr(tables, name).add(record)
            assert getattr(tables, name).all() == [stored]
        other = tables.identities.add(replace(LONGEST, user_id=2, subject="s" * 255))
        assert tables.identities.all(issuer=other.issuer, subject=other.subject) == [other]
        assert tables.identities.holders_among([2, 3]) == {2}
        assert tables.second_factors.holders_among([]) == set()
        assert tables.user_tokens.count(purpose=Purpose.SIGN_IN) == 1
        assert tables.users.count(password_hash="") == 1
