"""Imports here are late on purpose: none of them is loaded when the plugin is built."""

import sys
import warnings
from importlib import import_module

from . import raises

NEEDS_WHAT_WASI_LACKS = """
    antigravity bz2 ctypes curses ensurepip fcntl grp idlelib lzma mmap msvcrt nt pty pwd pydoc_data readline resource
    syslog termios this tkinter tty turtle turtledemo venv winreg winsound
""".split()

SAMPLES = {
    "datetime": "m.datetime.strptime('2 Jan 2027', '%d %b %Y').isoformat() == '2027-01-02T00:00:00'",
    "codecs": "b'\\x80'.decode('cp1252') + b'\\x82\\xa0'.decode('shift_jis') == '€あ' == '\\N{EURO SIGN}あ'",
    "zoneinfo": "'Europe/Oslo' in m.available_timezones() and m.ZoneInfo('Asia/Tokyo').key",
    "email": "m.message_from_string('A: =?utf-8?q?=C3=A9?=', policy=load('email.policy').default)['a'] == 'é'",
    "xml.etree.ElementTree": "m.fromstring('<a><b/></a>').find('.//b') is not None",
    "xml.dom.minidom": "m.parseString('<a/>').documentElement.tagName == 'a'",
    "sqlite3": "m.connect(':memory:').execute('select 1 + 1').fetchone() == (2,)",
    "hashlib": "m.sha256(b'').hexdigest().startswith('e3b0') and m.md5(b'').hexdigest().startswith('d41d')",
    "hmac": "m.digest(b'Jefe', b'what do ya want for nothing?', 'sha256').hex().startswith('5bdcc146')",
    "uuid": "m.uuid4() != m.uuid4() and m.uuid5(m.NAMESPACE_DNS, 'a').version == 5",
    "mimetypes": "m.guess_type('a.png')[0] == 'image/png'",
    "tomllib": "m.loads('a = 2027-01-02')['a'].year == 2027",
    "csv": "m.Sniffer().sniff('a;b\\n1;2').delimiter == ';'",
    "pickle": "m.loads(m.dumps(load('fractions').Fraction(1, 3))) * 3 == 1",
    "statistics": "m.median([1, 2, 3]) == 2",
    "html": "m.unescape('&eacute;') == 'é'",
    "calendar": "'January' in m.month(2027, 1)",
    "platform": "m.system() and m.python_version()",
    "sysconfig": "m.get_config_var('SIZEOF_VOID_P') == 4",
    "inspect": "'def median' in m.getsource(load('statistics').median)",
    "importlib.metadata": "m.version('requests') == '2.34.2'",
    "importlib.resources": "'BEGIN CERTIFICATE' in m.files('certifi').joinpath('cacert.pem').read_text()",
    "pkgutil": "m.get_data('tzdata', 'zones') and list(m.iter_modules(load('requests').__path__))",
    "pytz": "str(m.timezone('Europe/Oslo')) == 'Europe/Oslo'",
    "yaml": "m.safe_load('a: [1]') == {'a': [1]}",
}


def standard_library(context):
    warnings.simplefilter("ignore")
    for name, sample in SAMPLES.items():
        assert eval(sample, {"m": import_module(name), "load": import_module}), name
    missing = []
    for name in sorted(sys.stdlib_module_names):
        try:
            name.startswith("_") or name in NEEDS_WHAT_WASI_LACKS or import_module(name)
        except ImportError as error:
            missing.append(f"{name}: {error}")
    assert not missing, missing


def own_files(context):
    jinja2, folder = import_module("jinja2"), import_module("pathlib").Path(__file__).parent.parent
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(folder))
    assert templates.get_template("greeting.txt").render(name="you") == "hello, you"
    assert folder / "cases/library.py" in folder.rglob("*.py")
    with raises(FileNotFoundError, "pyproject.toml"):
        (folder / "requirements.txt").read_text()
    with raises(OSError, "cannot change"):
        (folder / "new").write_text("")


def random_number(context):
    print(import_module("random").random())
