"""The template language, byte for byte against `transformers`, and its limits."""

import random
import struct

import hotshoe as hs
import pytest

MESSAGES = [
    {"role": "system", "content": " Be <brief> & 'kind'.\x1c\n"},
    {"role": "user", "content": "<think>é</think>  🙂 a b"},
    {"role": "assistant", "content": ""},
]
DATA = {"z": [1, -2.5, 1e-7, 1e16, 2**63], "a": {"é🙂": None, "t": True}, "empty": [{}, []], "s": "'\"\\\n\x7f\u200b<"}


@pytest.fixture(scope="module")
def theirs(byte_tokenizer):
    return byte_tokenizer()


@pytest.fixture(scope="module")
def ours(theirs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    theirs.save_pretrained(folder)
    return hs.Tokenizer.load(folder)


@pytest.fixture
def assert_same(ours, theirs):
    def check(source, data=DATA):
        expected = theirs.apply_chat_template(MESSAGES, chat_template=source, tokenize=False, data=data)
        assert ours.render_chat(MESSAGES, chat_template=source, template_args={"data": data}) == expected

    return check


@pytest.mark.parametrize(
    "source",
    [
        "  {% if true %}\n  a\n    {# note #}\n  {%+ endif %}\n b {{- 1 -}} \n c\n\n",
        "a\r\n{% if true %}\r\nb\r{{ 'c\r\nd' }}{% endif +%}\r\n",
        "{% for m in messages %}{% if loop.first %}{% continue %}{% endif %}{{ loop.index }}{% break %}{% endfor %}",
        "{% for m in messages[::-1] if m.content %}{{ loop.revindex0 }}{{ loop.previtem is defined }}{% endfor %}",
        "{% set x = 1 %} {%- generation -%} {% set x = 2 %}{{ x }}\n  {% endgeneration %}\n{{ x }}",
        "{{ '{% generation %}' }}{% raw %}{% endgeneration %}{{ a ~ b }}{% endraw %}{# {% generation %} #}",
        "{% set n = namespace(a=[], b=0) %}{% for m in messages %}{% set n.a = n.a + [m] %}{% endfor %}{{ n.a }}",
        "{% set n = namespace() %}{% set n.a = 1, 'é' ~ data.z[2]%}{%set n.b='x' if n.a else 'y'-%} {{ n.a }}{{ n.b }}",
        "{% set n = namespace() %}{% set n.a | replace('x', 'y') %}xz{% endset %}{{ n.a }}",
        "{% set last = 0 %}{% for m in messages %}{% set last = loop.index %}{% endfor %}{{ last }}",
        "{% macro f(n, end='!') %}{{ n }}{{ f(n - 1) if n else end }}{% endmacro %}{{ f(20) }}",
        "{% macro f(x) %}<{{ x }}>{% endmacro %}{% set table = {'f': f} %}{{ table.f(1) }}{{ table['f'](2) }}",
        "{% macro f() %}({{ caller(1 + 1) }}){% endmacro %}{% call(x) f() %}{{ x ~ [x] }}{% endcall %}",
        "{% for x in [[1, [2]], 3] recursive %}{{ '<' ~ loop(x) if x is iterable else x }}{% endfor %}",
        "{% macro f(n) %}{% set n.x = n.x + 1 %}{% endmacro %}{% set n = namespace(x=1) %}{{ f(n) }}{{ n.x }}",
        "{% for key, value in data.items() %}{{ key }}={{ value }};{% endfor %}",
        "{% for x in missing %}a{% else %}b{% endfor %}{{ missing }}{{ data.missing | default('d') }}",
    ],
)
def test_statements(assert_same, source):
    assert_same(source)


@pytest.mark.parametrize(
    "expression",
    [
        "true, false, none, 1.0, 7 / 2, -7 // 2, -7 % 3, (1,), (), missing",
        "data",
        "data | string, none | trim, data.z[2] | string",
        "'' ~ data.z[2] ~ data['z'] ~ data.a.t ~ none ~ missing ~ data.z[0] * 2 ~ data.z | length ~ data.s.upper()",
        "data | tojson",
        "data | tojson(indent=2)",
        "data | tojson(indent=0, sort_keys=true)",
        "data | tojson(indent='\\t', separators=(' ,', ' = '))",
        "data | tojson(separators=(',', ':'), ensure_ascii=False, indent=None)",
        "data | tojson(ensure_ascii=True), data | tojson(true, 1)",
        "{1: 2, none: (3,), 2.5: false} | tojson",
        "data is sequence, 'a' is sequence, 1 is sequence, none is iterable, 'a' is iterable, missing is iterable",
        "true is number, 1.0 is integer, data is mapping, none is none, missing is not defined, 0 is false",
        "messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join(', ')",
        "messages | rejectattr('content') | list | length, data | dictsort | first, data.keys() | list",
        "data.z | join, data.empty | join(d=none or '-'), messages | join(1, attribute='role'), missing | join",
        "'a\\n\\nb\\r\\nc\\x1c\\n' | indent, '{\\n' | indent(2, first=true)",
        "'a\\n\\n' | indent('>', true, true), '' | indent",
        "('<' + '&' | safe + data.s + '>' | safe) ~ '', 1 + 2, [1] + [2], '<' ~ '&' | safe ~ '>'",
        "{'items': {'a': 1}}.items.a, {'items': 1}['items'], 'y' if data.items else 'n', namespace(items=1).items",
        "data.get('no'), data.get('no', 1), data.copy() == data, data.z.index(-2.5), 'z' in data",
        "messages[0].content | trim, messages[0].content.strip(), ' xay'.lstrip('x '), messages[0].content.rstrip()",
        "messages[1].content.startswith(('a', '<')), 'ab'.endswith('b'), messages[1].content[7:-4], 'é🙂x'.index('x')",
        "messages[1].content.split('</think>')[-1], ' a  b c '.split(), ' a  b c '.split(None, 1), ''.split()",
        "'a,b,,c'.split(',', maxsplit=2), 'a,b,c'.rsplit(',', 1), ' a b  c '.rsplit(maxsplit=1), ''.split(',')",
        "'a=b=c'.partition('='), 'a=b=c'.rpartition('='), 'a'.partition('='), 'a'.rpartition('=')",
        "'abc'.removeprefix('a'), 'abc'.removesuffix('x'), 'a b'.title(), 'aa'.replace('a', 'b', 1)",
        "'{} and {x}'.format(1, x='y'), '%s-%d' | format('a', 2), 'a\\nb' | indent(2), 'ab' * 2",
    ],
)
def test_expressions(assert_same, expression):
    assert_same("{{ (" + expression + ") }}")


def test_the_date(ours, theirs):
    source = "{{ strftime_now('%A %d %b %Y, %B %-d, %Y-%m-%d %%') }}"
    before = theirs.apply_chat_template(MESSAGES, chat_template=source, tokenize=False)
    rendered = ours.render_chat(MESSAGES, chat_template=source)
    assert rendered in (before, theirs.apply_chat_template(MESSAGES, chat_template=source, tokenize=False))


def random_value(generator, depth=0):
    match generator.randrange(6 if depth < 3 else 4):
        case 0:
            return generator.choice([None, True, False, 0, -1, 2**64 - 1, -0.0, 1e-4, 1e15, 1e16, 5e-324])
        case 1:
            return generator.uniform(-1, 1) * 10 ** generator.randint(-20, 20)
        case 2:
            return struct.unpack("d", struct.pack("Q", generator.getrandbits(62)))[0]
        case 3:
            characters = "ab '\"\\/\n\r\t\b\f\0\x7f\x85\xa0\xadé\u0301\u2028\ue000中🙂\U000e0001"
            return "".join(generator.choices(characters, k=generator.randrange(6)))
        case 4:
            return [random_value(generator, depth + 1) for _ in range(generator.randrange(4))]
        case _:
            return {str(random_value(generator, 3)): random_value(generator, depth + 1) for _ in range(3)}


def test_random_values_print_as_in_python(assert_same):
    generator = random.Random(0)
    source = "{{ data }} {{ '' ~ data }} {{ data | tojson }} {{ data | tojson(true, indent=1, sort_keys=true) }}"
    for _ in range(500):
        assert_same(source, random_value(generator))


def repeat(start, step, count, then=""):
    loop = f"{{% for i in range({count}) %}}{{% set n.x = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(x={start}) %}}{loop}{then}"


DOUBLED = "{% set x = [1] %}" + "{% set x = [x, x] %}" * 60


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ range(10 ** 12) | list }}",
        "{{ 'x' * 10 ** 12 }}",
        "{{ '{:99999999999}'.format('a') }}",
        "{{ ('{0}' * 10 ** 5).format('a' * 10 ** 6) }}",
        "{{ ('%(a)s' * 10 ** 5) | format({'a': 'a' * 10 ** 6}) }}",
        "{{ (['x'] * 99999) | map('trim', 'y' * 10 ** 6) | list }}",
        "{{ strftime_now('%c' * 10 ** 7) }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{{ [[1]] | tojson(indent=10 ** 12) }}",
        "{{ ('x' * 10 ** 7).split('x') | length }}",
        repeat("'x'", "n.x + n.x", 64),
        repeat("[]", "[n.x]", 99999),
        repeat("[]", "[n.x, n.x]", 100),
        repeat("0", "n", 999, "{{ n | upper }}"),
        "{% macro f(x, n) %}{{ f(dict(a=x, b=x), n - 1) if n else x | upper }}{% endmacro %}{{ f(1, 50) }}",
        "{{ ([[['x' * 999] * 999] * 999] * 999) | join }}",
        "{{ [1]" + " | batch(1)" * 9999 + " }}",
        "{% block a %}" + DOUBLED + "{{ x | upper }}{% endblock %}",
        DOUBLED + "{{ x }}",
        DOUBLED + "{{ x | tojson }}",
        DOUBLED + "{{ x ~ '' }}",
        "{{ " + "(" * 9999 + " }}",
        "x" * (2**20 + 1),
    ],
    ids=lambda source: source[-60:],
)
def test_a_runaway_template_is_stopped(ours, source):
    with pytest.raises(ValueError, match="too much time or memory|limit|too many|too large|at most|nested more than"):
        ours.render_chat(MESSAGES, chat_template=source)


def test_a_long_conversation_is_within_the_budget(ours):
    messages = [{"role": "user", "content": "word " * 200}] * 1000
    source = "{% set n = namespace(x='') %}{% for m in messages %}{% set n.x = n.x + m.content %}{% endfor %}{{ n.x }}"
    assert ours.render_chat(messages, chat_template=source) == "word " * 200_000


def test_a_long_chain_of_operators_fits_the_stack(ours):
    assert ours.render_chat(MESSAGES, chat_template="{% set x=1 %}{{ x" + "+x" * 5000 + " }}") == "5001"


def test_an_error_gives_its_line(ours):
    with pytest.raises(ValueError, match="chat_template, line 3: undefined"):
        ours.render_chat(MESSAGES, chat_template="{{ [1 + messages | length] }}\n\n{{ missing.x }}\n{{ 1 }}")
