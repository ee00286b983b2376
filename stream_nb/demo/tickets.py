"""Synthetic support tickets, which a person can label at a glance."""

import random
from collections.abc import Iterator

# For each team: what a customer may write about, and what they may say of it.
_TEAMS = {
    "billing": (
        "my last invoice|the payment|my refund|the monthly fee|the charge on my card|my discount",
        "is higher than agreed|was taken twice|has the wrong tax|never reached my bank|is missing",
    ),
    "delivery": (
        "my parcel|the order|the replacement|the courier|my tracking link|the second box",
        "has not arrived|went to my old address|is stuck at the depot|is a week late|is missing",
    ),
    "account": (
        "my password|the login code|my username|the reset link|my e-mail address|my profile",
        "is not accepted|has expired|was changed by someone else|is locked|has not arrived",
    ),
    "bug": (
        "the app|the export|the search page|the checkout button|the new update|my profile page",
        "crashes on start|shows a blank screen|freezes my phone|gives error 500|is very slow",
    ),
    "cancellation": (
        "my subscription|our contract|the trial|the premium plan|my membership|the order",
        "should end this month|must not renew|is no longer needed|should be cancelled|is too dear",
    ),
}
_OPENINGS = "", "", "Hello, ", "Hi there, ", "Good morning. ", "I wrote yesterday: ", "Sorry, but "
_CLOSINGS = "", "", " Please help.", " Thanks.", " Can you check?", " This is urgent."
_ASIDES = "It may be because {}.", "Last time {}.", "Also, {}."
_SHARE_WITH_ASIDE = 0.25  # about another team's matter, which makes the ticket a close call


def tickets(seed: int = 0) -> Iterator[tuple[dict[str, object], str]]:
    """Gives each ticket's features and its team, without end."""
    chance = random.Random(seed)

    def complaint(team: str) -> str:
        return " ".join(chance.choice(words.split("|")) for words in _TEAMS[team])

    while True:
        team, other = chance.sample(sorted(_TEAMS), 2)
        text = f"{chance.choice(_OPENINGS)}{complaint(team)}."
        if chance.random() < _SHARE_WITH_ASIDE:
            text += " " + chance.choice(_ASIDES).format(complaint(other))
        text = ". ".join(own[0].upper() + own[1:] for own in text.split(". "))
        channel = chance.choice(["e-mail", "chat", "form"])
        yield {"text": text + chance.choice(_CLOSINGS), "channel": channel}, team
