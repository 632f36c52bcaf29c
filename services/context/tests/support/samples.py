"""Short texts in the scripts and shapes that tokenizers treat differently."""

SAMPLES = {
    "english": "The ferry doesn't leave until 6:45, so we've time for soup. Isn't that lucky?\n",
    "code": "def area(r):\n\tif r < 0 or r > 1e9:  # sanity\n\t\treturn None\n"
    "    return 3.14 * r**2\r\n/* end */\n\n",
    "json": '{"id": 9007199254740993, "tags": ["a&b", "<c>"],\n  "path": "/v1/", "ok": true}\n',
    "chinese": "渡轮六点四十五分才开，我们还有时间喝汤。请把车票放在口袋里！\n",
    "hindi": "नाव पौने सात बजे चलेगी, इसलिए हमारे पास चाय पीने का समय है। टिकट जेब में रखिए।\n",
    "emoji": "👩‍👩‍👧‍👦🇯🇵 🧠🎉🎉👍🏽 ❤️‍🔥✨ (╯°□°)╯ #️⃣\n",
}

# A tokenizer.json for which every word is one token.
WORD_TOKENIZER = """{"version": "1.0", "added_tokens": [],
"pre_tokenizer": {"type": "WhitespaceSplit"},
"model": {"type": "WordLevel", "vocab": {"[UNK]": 0}, "unk_token": "[UNK]"}}"""


def excerpt(rng, kind, longest):
    """Cut anywhere, so that texts start and end in every sort of character."""
    text = SAMPLES[kind] * (2 + longest // len(SAMPLES[kind]))
    start = rng.randrange(len(SAMPLES[kind]))
    return text[start : start + rng.randint(1, longest)]
