import pytest

from ibex_context.apis.identifiers import identifiers_in


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Open src/app/main.py. Then README.md, e.g. now.", "src/app/main.py README.md"),
        ("self.max_size = getUser(AQLBTL, _private)", "max_size getUser AQLBTL _private"),
        ("Line 1234 has order 9007199254, or order-77.", "9007199254 order-77"),
        ("id 3f2a9c1e-77b0-4c1d-9e55-0a1b2c3d4e5f", "3f2a9c1e-77b0-4c1d-9e55-0a1b2c3d4e5f"),
        ('{"first_name": "Mia", "card_42": "one\\ntwo_b"}', "card_42 two_b"),
        ("Siehe „Übersicht_März.md“ für größe_max.", "Übersicht_März.md größe_max"),
        ("文件：季度报告.xlsx，表.csv。отчёт.docx", "季度报告.xlsx 表.csv отчёт.docx"),
        ("रिपोर्ट.pdf cafe\u0301.txt…", "रिपोर्ट.pdf cafe\u0301.txt"),
        ("保存先はconfig_loaderとuser_idです", "config_loader user_id"),
        ("在2024年打开main.py文件，订单9007199254已发", "main.py 9007199254"),
        ("Größere Wörter, Ёлка and déjà-vu name nothing.", ""),
        ("Plain words, well-known ones and 渡轮 name nothing.", ""),
    ],
)
def test_what_counts_as_a_name(text, names):
    assert list(identifiers_in(text)) == names.split()
