"""Rules about text treat every script alike."""

# ruff: noqa: RUF001

import datetime
import sys
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rca_fab_bench import BenchError
from rca_fab_bench.records.columns import fold, listing
from rca_fab_bench.records.dates import read_days
from rca_fab_bench.records.labelled import label_indices
from rca_fab_bench.records.own import read_records
from rca_fab_bench.records.writing import bare, folded, name_key
from rca_fab_bench.reports.comparison.text import WIDTH, _wrapped
from rca_fab_bench.reports.text_table import text_table
from rca_fab_bench.tasks.extra_tests import read_test_set

SENTENCES = [
    "On the night shift Tan skipped the rinse, so the lot for Acme was scrapped.",
    "夜班操作员跳过了清洗步骤，导致客户的整批晶圆受到污染并被全部报废。",
    "夜班操作员跳过了清洗步骤导致客户的整批晶圆受到污染并全部报废",
    "夜勤の作業者が洗浄工程を飛ばしたため、顧客向けのロットを廃棄した。",
    "야간 작업자가 세정 단계를 건너뛰어 고객의 웨이퍼를 모두 폐기했다",
    "พนักงานกะกลางคืนข้ามขั้นตอนการล้างทำให้เวเฟอร์ของลูกค้าถูกทิ้งทั้งหมด",
]
COMPANIES = [
    "サクラセミコンダクタマニュファクチャリング株式会社\u3000熊本テクノロジーセンター",
    "东海国际集成电路制造（北京）有限公司亦庄第二工厂",
    "한빛반도체 주식회사 기흥캠퍼스 제2공장",
    "บริษัท สยาม อีเลคโทรนิคส์ (ประเทศไทย) จำกัด (มหาชน)",
]
PLAIN = [{"text": f"report {i}", "label": "ab"[i % 2], "site": "pqr"[i % 3]} for i in range(30)]


def read(*extra, rows=PLAIN):
    return read_records(pd.DataFrame([*rows, *(PLAIN[0] | row for row in extra)]))


@pytest.mark.parametrize("sentence", SENTENCES)
@pytest.mark.parametrize("role", ["label", "site"])
@pytest.mark.parametrize("case", ["once", "no text", "pasted twice", "whole column"])
def test_a_sentence_is_never_printed_as_a_name(sentence, role, case):
    extra = {
        "once": [{role: sentence}],
        "no text": [{role: sentence, "text": ""}],
        "pasted twice": [{role: sentence}, {role: sentence, "text": f"「{sentence}」"}],
        "whole column": [row | {role: f"{i % 2} {sentence}"} for i, row in enumerate(PLAIN)],
    }[case]
    try:
        shown = repr(read(*extra, rows=[] if case == "whole column" else PLAIN))
    except BenchError as refusal:
        shown = str(refusal)
        assert f"the {role} column" in shown
    assert sentence[5:12] not in shown


def test_a_chinese_sentence_is_too_long_a_name_however_many_records_have_it():
    with pytest.raises(BenchError, match="row 31: the label column"):
        read(*({"label": SENTENCES[1], "text": f"other {i}"} for i in range(9)))


@pytest.mark.parametrize("company", COMPANIES)
def test_long_company_names_are_kept(company):
    rows = [row | {"site": company.replace(company[1], "xy"[i % 2], 1)} for i, row in enumerate(PLAIN)]
    assert set(read(rows=rows).site_names) == {row["site"] for row in rows}
    assert company in read({"site": company}, {"site": company, "text": "other"}).site_names


@pytest.mark.parametrize(
    "spellings",
    [
        ["污染", "污染。", "污染！", "污染｡", "「污染」", "【污染】。", "污 染", "污\u200b染\ufe00"],
        ["ポンプ故障", "「ポンプ」故障", "ﾎﾟﾝﾌﾟ故障", "ポンプ\u3000故障、"],
        ["장비 고장", "장비고장.", unicodedata.normalize("NFD", "장비 고장")],
        ["संदूषण", "संदूषण।"],
        ["تلوث", "\u200fتلوث۔"],
        ["Acme, Inc.", "ACME Inc", "“Acme Inc”"],
        ["Fab 1", "Fab1.", "Ｆａｂ１"],
    ],
)
def test_spellings_of_a_name_are_one(spellings):
    assert len(read(*({"label": each} for each in spellings)).label_names) == 3
    assert set(label_indices(spellings, ["other", spellings[0]], "file")) == {1}


@pytest.mark.parametrize(
    "names",
    [
        ["C", "C++", "C#", "C-", "C'", "C*"],
        ["1", "-1", "15", "1.5", "1,5", "1-5", "1 5", "1/5", ".5", "5", "5%", "<5"],
        ["pH 5", "pH -5", "pH .5"],
        ["[0,1)", "(0,1]"],
        ['8"', "8'", "8"],
        [".NET", "NET"],
        ["?", "!", "!!", "+", "○", "×"],
        ["ハス", "バス", "パス", "バース"],
        ["ขาว", "ข้าว", "ข่าว"],
    ],
)
def test_different_names_stay_apart(names):
    rows = [PLAIN[i % 30] | {"text": f"report {i}", "label": names[i % len(names)]} for i in range(60)]
    assert sorted(read(rows=rows).label_names) == sorted(names)
    for name in names:
        with pytest.raises(BenchError, match="not a label"):
            label_indices([name], ["0", *(other for other in names if other != name)], "file")


def test_texts_that_differ_in_punctuation_share_a_group():
    texts = ["「ポンプ」故障", "ポンプ故障", "ポンプ・故障。", "ボンプ故障"]
    records = read(*({"text": text} for text in texts))
    assert (len(records), len(set(records.groups))) == (34, 32)
    groups = read_test_set(pd.DataFrame({"text": texts, "label": "a"}), ["a"]).groups
    assert groups == ["row 1", "row 1", "row 1", "row 4"]


def test_no_punctuation_mark_or_space_of_any_script_parts_two_texts():
    marks = [c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c)[0] in "PZ"]
    assert {bare(folded(f"泵{mark}故障")) for mark in marks} == {"泵故障"}


@given(st.text(st.characters(categories=["Lo", "Ll", "Lu"]), min_size=1), st.sampled_from("。.!؟।"))
def test_a_final_stop_and_quotes_never_make_another_name(name, stop):
    assert not name_key(name) or name_key(f"«{name}»{stop}") == name_key(name)


def test_column_names_match_whatever_dash_or_space_joins_them():
    assert {fold(f"Root{joiner}Cause") for joiner in "-_ –‐＿\u3000\u200b"} == {"rootcause"}


def test_a_message_quotes_as_little_of_a_chinese_cell_as_of_an_english_one():
    assert listing([SENTENCES[2], SENTENCES[0]]) == f"'{SENTENCES[2][:14]}...', '{SENTENCES[0][:57]}...'"


@pytest.mark.parametrize(
    "value",
    [
        "2024년 2월 1일",
        "2024년2월1일 목요일",
        "2024. 2. 1. 오후 3:00",
        "2024年2月1日9:30",
        "2024 年 2 月 1 日",
        "2024年2月1日(木) 9時30分",
        "２０２４／０２／０１　０９：３０",
        "2024/2/1 下午3:00",
    ],
)
def test_east_asian_dates(value):
    assert read_days([value], str) == [datetime.date(2024, 2, 1).toordinal()]


@pytest.mark.parametrize(
    "value", ["平成30年2月1日", "2024年二月1日", "01/02/2024 9:30 秘密", "01/02/2024秘密"]
)
def test_other_dates_are_refused_without_quoting_what_follows_them(value):
    with pytest.raises(BenchError) as refusal:
        read_days([value], str)
    assert "秘密" not in str(refusal.value)


def test_lines_and_columns_are_measured_as_a_terminal_shows_them():
    lines = _wrapped(SENTENCES[1] * 5).splitlines()
    assert "".join(lines) == SENTENCES[1] * 5 and 2 * max(map(len, lines)) in range(WIDTH - 4, WIDTH + 1)
    rows = [["ที่", "1"], ["工\u3000場", "2"]]
    assert text_table(rows, header=False).splitlines() == ["ที่       1", "工\u3000場  2"]
