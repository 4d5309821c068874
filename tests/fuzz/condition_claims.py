"""What must hold for any text in a rule's `when`, and for any arguments that it judges."""

from contextlib import suppress
from unittest import mock

from sidecar.protocol import cel, json_skim, tool_arguments
from sidecar.protocol.json_skim import Raw, finish
from sidecar.protocol.refusal import Refusal
from tests.fuzz.message_claims import parsed

ARGUMENTS = {
    "env": "prod",
    "n": 11,
    "force": True,
    "key": "env",
    "to": ["a@a.example", "SECRET"],
    "rows": [{"n": 1, "env": "dev"}, {"n": 2.5}],
    "options": {"force": False, "key": None},
}
CALLER = {"tool": "read", "server": "search", "user": "ann", "groups": ["team"], "claims": {"env": "dev"}}


def has_env(row):
    return isinstance(row, dict) and "env" in row


# Each condition, and what its author means by it.
MEANINGS = {
    'args.env == "prod"': lambda args: args["env"] == "prod",
    'args.env.endsWith("d")': lambda args: args["env"].endswith("d"),
    'args.env.format([]) == "prod"': lambda args: args["env"] == "prod",
    "args.n > 10": lambda args: args["n"] > 10,
    "args.n in [1, 11]": lambda args: args["n"] in (1, 11),
    "has(args.force) && args.force": lambda args: args.get("force", False),
    "has(args.options.force)": lambda args: "force" in args["options"],
    '"force" in args.options': lambda args: "force" in args["options"],
    "size(args.to) > 1": lambda args: len(args["to"]) > 1,
    'args.to.exists(x, x.matches("@"))': lambda args: any("@" in x for x in args["to"] if type(x) is str),
    "args.rows[1].n == 2.5": lambda args: args["rows"][1]["n"] == 2.5,
    "args.rows.all(row, has(row.env))": lambda args: all(map(has_env, args["rows"])),
    'args[args.key] == "prod"': lambda args: args[args["key"]] == "prod",
}

# Each `_` stands for another expression.
_FORMS = (
    *("args", "args.rows", "args.to", "args.options", "args.env", "args.n", "claims", "groups", "user", "x"),
    *('"env"', '"prod"', '""', "0", "1", "-1", "1u", "2.5", "true", "null", "[]", "{}", 'b"a"', "string"),
    *("_.env", "_.n", "_.force", "_.rows", '_["key"]', "_[0]", "_[1]", "_[_]", "has(_.env)", "has(_.force)"),
    *("(_ == _)", "(_ != _)", "(_ < _)", "(_ in _)", "(_ && _)", "(_ || _)", "(_ + _)", "(_ ? _ : _)", "!_"),
    *("[_, _]", "{_: _}", "size(_)", "type(_)", "dyn(_)", "string(_)", "int(_)", ".args", "_.join()"),
    *("_.contains(_)", "_.split(_)", "_.replace(_, _)", '_.matches("d$")', '"%s".format(_)', "_.charAt(_)"),
    *("_.all(x, _)", "_.exists(x, _)", "_.exists_one(args, _)", "_.map(x, _)", "_.filter(x, _)"),
)


def expression(choices):
    """One that is well formed, which changed text rarely is."""
    text = "_"
    for choice in choices[:24]:
        text = text.replace("_", _FORMS[choice % len(_FORMS)].replace("s_one", "s-one"), 1)
    return text.replace("_", "args").replace("s-one", "s_one")


def answer(condition, arguments):
    """None if there is none."""
    try:
        return condition.holds_for_small(condition.select(CALLER | {"args": arguments})[0])
    except cel.Undecided as undecided:
        assert "SECRET" not in str(undecided)
        return None


def a_condition_is_refused_or_answers_as_on_all_values(text):
    """The gateway hands the library only the values that it expects the condition to read."""
    try:
        condition = cel.Condition(text)
    except ValueError as error:
        assert str(error).startswith(("is not valid CEL: ", "must give a boolean", "the pattern of"))
        return
    if (ours := answer(condition, ARGUMENTS)) is not None:
        whole = cel._environment().compile(text).eval(data=CALLER | {"args": ARGUMENTS})
        assert whole.value() is ours


def an_answer_is_what_the_condition_means(body):
    """Both as a small call's arguments are read, and as a large one's, whose strings may stay `Raw`."""
    if not isinstance(arguments := parsed(body), dict):
        return
    readings = []
    for most in (2**20, 0):
        with mock.patch.multiple(json_skim, MAX_LOADED_BYTES=most, WINDOW_BYTES=24), suppress(Refusal):
            readings += finish(tool_arguments.read([{"arguments": Raw(body.strip())}], lambda size: None))
    for text, meaning in MEANINGS.items():
        answers = {answer(cel.compiled(text), each) for each in readings}
        assert len(answers) <= 1
        assert None not in answers or repr(arguments) != repr(ARGUMENTS)
        assert answers <= {None} or answers == {meaning(arguments)}
