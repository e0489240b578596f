"""Replies and their right readings. All are model-labelled."""

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import FewShotPromptTemplate, PromptTemplate

from ensprompt_chains import extract_answer, few_shot_chain

PLACES = ["bank", "library", "department store", "mall", "new york"]
VALIDITY = ["valid", "invalid"]
TEAMS = ["billing", "shipping", "card_arrival", "other"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("The total is $29.00.", "29"),
        ("It is 72. Hmm...", "72"),
        ("The answer is 3/4", "0.75"),
        ("It is 18.\n\nQ: Bob has 5", "18"),
        (r"\boxed{1,250}", "1250"),
        (r"So \(\boxed{\$1{,}250.50}\) in 3 days.", "1250.5"),
        (r"$$\boxed{-\dfrac{3}{4}}$$", "-0.75"),
        (r"\boxed{18 \text{ dollars}}", "18"),
        (r"\boxed{x = 5}", "5"),
        ("-$1,250.50", "-1250.5"),
        ("−5", "-5"),
        ("-0.0", "0"),
        (".5", "0.5"),
        ("1e-05", "0.00001"),
        (r"3 \times 10^{4}", "30000"),
        ("2 1/2 hours", "2.5"),
        ("1½", "1.5"),
        ("1/3", "0.333333333333"),
        ("about 1.2 million people", "1200000"),
        ("Rs. 6,24,000", "624000"),
        ("25%", "25"),
        ("答案是１８。", "18"),
        ("The answer is seven.", "7"),
        ("The answer is 3 + 4 = 7.", "7"),
        ("The answer is 18 dollars for 9 eggs.", "18"),
        ("The answer is 18, not 20.", "18"),
        ("She has 18, not 20.", "18"),
        ("She makes **$18** in 7 days.", "18"),
        ("She has 16-7=<<16-7=9>>9 eggs\n#### 9", "9"),
        ("The area is 12 m^2.", "12"),
        ("Answer: Bob has 5 apples. He buys 2. So he has 7.", "7"),
        ("1. Add 3 and 4.\n2. Double it to get 14.", "14"),
        ("### Final Answer\n\n42\n\nThis took 3 steps.", "42"),
        ("The answer is 5. Wait, I misread. The answer is 6.", "6"),
        ("The answer is 5. If he had 2 more, the answer would be 7.", "5"),
        ("The total is 18. This answer is reasonable.", "18"),
        ('{"answer": 18, "confidence": 0.9}', "18"),
        ("<think>The answer is 3.</think>\n\nIt is 4.", "4"),
        (" 18\n\nBob has 5 apples. The answer is 5.", "18"),
        (" 18 dollars. Bob has 5 apples.", "18"),
        ("It is 18. What if Bob has 5?", "18"),
        ("Let's work it out.\n\nQuestion: What is 3 + 4?\n\nThe answer is 7.", "7"),
        ("<think>It could be 3", None),
        ("I don't know.\n\nQ: Bob has 5\nA: 5", None),
        ("\n\nQuestion: Bob has 5", None),
        ("He has 5 bags. So the answer is unknown.", None),
        ("We cannot determine the price of 5 apples.", None),
        ("The answer is 18 or 20.", None),
        (r"\boxed{2\sqrt{3}}", None),
        ("1/0", None),
        ("10:30", None),
        ("It costs $15 000.", "15000"),
        ("So she pays 255 each month for 3 months.", "255"),
        ("16 eggs.\nShe eats 3. So she makes 26 dollars.", "26"),
        ("The total is 18. That is correct.", "18"),
        ("7 out of 10", "7"),
        ("Seven out of ten.", "7"),
        ("7/10", "0.7"),
        ("I'd give it 7/10.", "7"),
        ("Rating: 4.5/5", "4.5"),
        ("The rate is 3/10.", "0.3"),
        ("On a scale of 1 to 5, I rate this a 4.", "4"),
        ("3 out of 4 pupils pass, so 75 do.", "75"),
        ("The answer is 3, 4, 5.", None),
        ("In 2020, 5 left.", "5"),
        ("7.3/10", "7.3"),
        ("It earns 4.0/5, though 2 scenes drag.", "4"),
        ("Each gets 2.5/5 = 0.5 kg", "0.5"),
        ("Her share = 2.5/10", "0.25"),
        ("104 (confidence: 95%)", "104"),
        ("It comes to 104. Confidence: 9/10", "104"),
        ("It comes to 104, and I am 90% sure.", "104"),
        ("Total: 104\nConfidence: 0.9", "104"),
        ("**Total:** 104\n**Reason:** 8 boxes of 13", "104"),
        ("Total: unknown\nConfidence: 0.9", None),
        ("Confidence: 0.9", "0.9"),
        ("Alpha is 0.05, so the confidence level is 95%.", "95"),
        ('{"total": 104, "confidence": 0.9}', "104"),
        ('```json\n{"total": 1.10, "reasoning": "2 at 0.55"}\n```', "1.1"),
        ('{"total": null, "confidence": 0.9}', None),
        ("The total is 104 [1].", "104"),
        ("The total is 104 apples.[2][3]", "104"),
        ("3 and 2 make 5 [1, 4]", "5"),
        ("The sum of 3 and 2 is [5].", "5"),
    ],
)
def test_number(reply, expected):
    assert extract_answer(reply, "number") == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("**Answer: B**", "B"),
        ('{"answer": "B"}', "B"),
        ('```json\n{"answer": "b", "why": "(a) holds money"}\n```', "B"),
        (r"\boxed{\text{(B) library}}", "B"),
        (r"The final answer is $\boxed{d}$.", "D"),
        ("<answer>\nC\n</answer>", "C"),
        ("b", "B"),
        ("B. library", "B"),
        ("b) library, as a bank has no books", "B"),
        ("So the answer is (b).", "B"),
        ("The correct answer is:\n\n**D) mall**", "D"),
        ("The answer is A because it holds money.", "A"),
        ("The answer is option C.", "C"),
        ("I would go with B.", "B"),
        ("B is correct.", "B"),
        ("Option A is wrong. Option B is the best choice.", "B"),
        ("It is not (a). It is (c).", "C"),
        ("A: (b)", "B"),
        ("答案是B。", "B"),
        ("(b) library\n\nWhy:\n(a) bank has no books\n(b) library has", "B"),
        ("A) bank\nNo books.\nB) library\nBooks.\n\nSo the answer is B.", "B"),
        (" (b)\n\nQ: Where?\nAnswer Choices:\n(a) x\nA: The answer is (a).", "B"),
        ("library", "B"),
        ("A library.", "B"),
        ("The answer is a department store.", "C"),
        ("You would find it in New York.", "E"),
        ("Of the above choices, mall is the best fit.", "D"),
        ("A revolving door is useful.", None),
        ("The answer is a place with books.", None),
        ("I think it is hard to say.", None),
        ("Option (a) is tempting. The answer is (f).", None),
        ("The answer is (a) or (b).", None),
        ("The answer is not (a).", None),
        ("Answer: A, B, C", None),
        ("A/B", None),
        ("The answer is B and D.", None),
        ("Answer: (a) bank, (b) library", None),
        ("The answer is B, I think.", "B"),
        ("The answer is (b), (a) being for money.", "B"),
        ("(a) bank\n(b) library\n(c) department store", None),
        ("It could be a bank. So the answer is not listed.", None),
    ],
)
def test_choice(reply, expected):
    assert extract_answer(reply, "choice", PLACES) == expected


@pytest.mark.parametrize(
    ("reply", "options", "expected"),
    [
        ("I", None, "I"),
        ("The answer is I.", None, "I"),
        ("I would say (c).", None, "C"),
        ("I don't know.", None, None),
        ("I'm not sure.", None, None),
        ("A frog is green.", ["A", "B"], None),
        ("C", ["A", "B"], None),
        ("The answer is Vitamin C.", ["Vitamin C", "Vitamin A", "Iron"], "A"),
        ("The answer is 15.", ["5", "1.5", "15"], "C"),
        ("It takes 1/20.", ["1", "20", "5"], None),
        ("So it cannot be determined.", ["4", "5", "Cannot be determined"], "C"),
    ],
)
def test_choice_among_other_options(reply, options, expected):
    assert extract_answer(reply, "choice", options) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Yes, a frog could.", "yes"),
        ("Yes, there is no reason why not.", "yes"),
        ("No it could not.", "no"),
        ("**No.** Some say yes.", "no"),
        ("True", "yes"),
        ("FALSE", "no"),
        ('{"answer": false}', "no"),
        ("The statement is true because frogs swim.", "yes"),
        ("That is not true.", "no"),
        ("No frog can fly. So the answer is yes.", "yes"),
        ("So the answer is no for most people.", "no"),
        ("Frogs swim. So, yes, it could.", "yes"),
        (" no\n\nQ: Is it?\nA: yes", "no"),
        ("No one knows.", None),
        ("There is no evidence of a true story.", None),
        ("The answer is both yes and no.", None),
        ("Answer yes or no.", None),
        ("It is hard to say whether that is true.", None),
        ("So the answer is uncertain.", None),
    ],
)
def test_yes_no(reply, expected):
    assert extract_answer(reply, "yes_no") == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("3/12/2001", "03/12/2001"),
        ("2001-03-12T10:00:00", "03/12/2001"),
        ("It was March 12th, 2001.", "03/12/2001"),
        ("the 12th of March 2001", "03/12/2001"),
        ("Sept. 1, 2021", "09/01/2021"),
        ("Today is 03/11/2001, so tomorrow is 03/12/2001.", "03/12/2001"),
        ("The answer is 03/12/2001, a day after 03/11/2001.", "03/12/2001"),
        ("It is 03/12/2001, not 12/03/2001.", "03/12/2001"),
        ("Today is 03/11/2001. So the answer is 03/12/YYYY.", None),
        ("The answer depends on the year. If it is 2016, the answer is 02/29/2016.", None),
        ("13/32/2001", None),
    ],
)
def test_date(reply, expected):
    assert extract_answer(reply, "date") == expected


@pytest.mark.parametrize(
    ("reply", "labels", "expected"),
    [
        ("This argument is invalid.", VALIDITY, "invalid"),
        ("VALID", VALIDITY, "valid"),
        ("This is not valid.", VALIDITY, "invalid"),
        ("It isn't a logically valid argument.", VALIDITY, "invalid"),
        ("It is **not** valid.", VALIDITY, "invalid"),
        ("It is *not* valid.", VALIDITY, "invalid"),
        ("I don't think the argument is valid.", VALIDITY, "invalid"),
        ("It is not invalid.", VALIDITY, "valid"),
        ("The answer is: not valid", VALIDITY, "invalid"),
        ('{"valid": false}', VALIDITY, "invalid"),
        ("It is not only valid but sound.", VALIDITY, "valid"),
        ("It is not sound, but it is valid.", VALIDITY, "valid"),
        ("It is invalid. A valid argument needs more.", VALIDITY, "invalid"),
        ("It seems valid. However, it is not valid.", VALIDITY, "invalid"),
        ("Let's see if it is valid. It begs the question, so it is invalid.", VALIDITY, "invalid"),
        ("That does not make it valid.", VALIDITY, None),
        ("It is neither valid nor invalid.", VALIDITY, None),
        ("The argument fails to be valid.", VALIDITY, "invalid"),
        ("It is anything but valid.", VALIDITY, "invalid"),
        ("It is by no means valid.", VALIDITY, "invalid"),
        ("It is not, strictly speaking, valid.", VALIDITY, "invalid"),
        ("It is false that it is valid.", VALIDITY, None),
        ("Although it may seem valid, it is a fallacy.", VALIDITY, None),
        ("Team: billing. Some shipping words appear.", TEAMS, "billing"),
        ("Send it to billing because shipping was paid twice.", TEAMS, "billing"),
        ("Is it valid?", VALIDITY, None),
        ("I am not sure that it is not valid.", VALIDITY, None),
        ("The AI responds with 'Valid' or 'Invalid'.", VALIDITY, None),
        ("The statement is not plausible.", ["plausible", "implausible"], "implausible"),
        ("Card arrival", TEAMS, "card_arrival"),
        ("_billing_", TEAMS, "billing"),
        ("The parcel is late, so shipping matters.\n\n**Category:** Billing", TEAMS, "billing"),
        ("Shipping comes up, yet **billing** fits.", TEAMS, "billing"),
        ("This is a billing issue. The other points are about shipping.", TEAMS, "billing"),
        ("Not billing but shipping.", TEAMS, "shipping"),
        ("This is shipping rather than billing.", TEAMS, "shipping"),
        (" billing\n\nTicket: Where is it?\nCategory: shipping", TEAMS, "billing"),
        ("This is not billing.", TEAMS, None),
        ("The answer is billing. No, it is not billing.", TEAMS, None),
        ("billing, shipping or other", TEAMS, None),
        ("Answer: billing, refund, shipping", TEAMS, None),
        ("Answer: billing, shipping", TEAMS, None),
        ("Answer: billing; shipping.", TEAMS, None),
        ("Answer: billing | shipping | other", TEAMS, None),
        ('{"label": ["billing", "shipping"]}', TEAMS, None),
        ("billing\nshipping\nother", TEAMS, None),
        ("Answer:\n- billing\n- shipping", TEAMS, None),
        ("Answer with one of: billing", TEAMS, None),
        ("Options: billing, shipping, other\nAnswer: shipping", TEAMS, "shipping"),
        ("Of billing, shipping and other, it is shipping.", TEAMS, "shipping"),
        ("Answer: billing, not shipping", TEAMS, "billing"),
        ("Answer: billing, shipping is not at issue.", TEAMS, "billing"),
        ("Das ist nicht positiv.", ["positiv", "negativ"], "negativ"),
        ("Ce n'est pas vraiment positif.", ["positif", "négatif", "neutre"], None),
        ("No es positivo, es neutro.", ["positivo", "negativo", "neutro"], "neutro"),
        ("Это не спам.", ["спам", "письмо", "счёт"], None),
        ("スパムではありません。", ["スパム", "広告", "通常"], None),
        ("It touches billing. It touches shipping too.", TEAMS, None),
        ("This is not spam.", ["spam", "not spam"], "not spam"),
        ("This isn't spam.", ["spam", "not spam"], "not spam"),
        ("It is written in C++.", ["C", "C++", "C#"], "C++"),
        ("It is written in C.", ["C", "C++", "C#"], "C"),
        ("I rate it 10.", ["1", "2", "10"], "10"),
        ("I rate it 1.5.", ["1", "5", "10"], None),
        ("It is -1.", ["-1", "0", "1"], "-1"),
        ("A good essay, so the grade is B.", ["A", "B", "N/A"], "B"),
        ("It is N/A.", ["A", "B", "N/A"], "N/A"),
        ("There is no doubt: yes.", ["yes", "no", "maybe"], "yes"),
        ("这条评论是正面的。", ["正面", "负面", "中性"], "正面"),
        ("这不是正面的。", ["正面", "负面", "中性"], None),
        ("Cafe\u0301.", ["café", "thé", "eau"], "café"),
    ],
)
def test_label(reply, labels, expected):
    assert extract_answer(reply, "label", labels) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (" Paris \n\nQ: And of Spain?\nA: Madrid", "Paris"),
        ("Paris\n\nExamples with similar kettle:\nQ: And of Spain?", "Paris"),
        ("<think>Lyon?</think>\nParis", "Paris"),
        ("The answer is **2 * 3**, `a_b`.\n\nExample: \\(x\\)", None),
        ("Q: a line that opens like a question", None),
        ("Dear Ann:\nQuestion: is it late?", None),
    ],
)
def test_text_is_cut_but_never_rewritten(reply, expected):
    assert extract_answer(reply, "text") == (expected or reply)


@pytest.mark.parametrize("kind", ["number", "label"])
@pytest.mark.parametrize(
    ("reply", "top", "expected"),
    [
        ("7 out of 10", 10, "7"),
        ("7/10", 10, "7"),
        ("7/10", 9, "7"),
        ("**7** / 10", 10, "7"),
        ("10/10", 10, "10"),
        ("0/10", 10, "0"),
        ("The answer is 7/10.", 10, "7"),
        ("7/10\nIt has 2 flaws.", 10, "7"),
        ("A solid 7/10, though 2 scenes drag.", 10, "7"),
        ("Acting: 8/10. Plot: 6/10. Overall, 7/10.", 10, "7"),
        ("Out of 10, it gets 7.", 10, "7"),
        ("It is a 7 on a 10-point scale.", 10, "7"),
        ("85/100", 100, "85"),
        ("On a scale of 1 to 5, I rate this a 4.", 5, "4"),
        ("It is a 4 on a scale from 1 to 5, with 5 being the best.", 5, "4"),
        ("On a scale of 1 (poor) to 5 (great), it is a 2.", 5, "2"),
        ("On a 1-5 scale: 3", 5, "3"),
        ("Rating (1-5): 4", 5, "4"),
        ("4 out of 5 stars", 5, "4"),
        ("4 stars out of 5.", 5, "4"),
        ("I would give this film a 4. It has 2 flaws.", 5, "4"),
        ("Rate it on a scale of 1 to 5.", 5, None),
        ("3 or 4 out of 5", 5, None),
    ],
)
def test_rating(kind, reply, top, expected):
    assert extract_answer(reply, kind, [str(n) for n in range(top + 1)]) == expected


@pytest.mark.parametrize(
    ("reply", "values", "expected"),
    [
        ("The answer is 3/4", ["0", "10"], "0.75"),
        ("7/10", ["0", "0.25", "1"], "0.7"),
        ("7/10", ["0.7", "3", "10"], "0.7"),
        ("7/10", ["2", "1500"], "0.7"),
        ("30 out of 100 balls are red. That leaves 70.", ["0", "100"], "70"),
    ],
)
def test_a_fraction_is_not_a_rating(reply, values, expected):
    assert extract_answer(reply, "number", values) == expected


def test_a_runner_up_is_not_the_answer():
    reply = '{"team": "billing", "runner_up": "account"}'
    assert extract_answer(reply, "label", ["account", "billing"]) == "billing"
    assert extract_answer(reply, "text") == reply


@pytest.mark.parametrize(
    "reply", ['{"boxes": 8, "total": 104, "each": 13}', "Boxes: 8\nTotal: 104\nEach: 13"]
)
def test_a_chain_reads_the_field_that_its_prompt_asks_for(reply):
    prompt = FewShotPromptTemplate(
        examples=[{"order": "2 boxes at 3", "total": "6"}],
        example_prompt=PromptTemplate.from_template("Order: {order}\nTotal: {total}"),
        suffix="Order: {order}\nTotal:",
    )
    chain = few_shot_chain(prompt, FakeListChatModel(responses=[reply]), kind="number")
    assert chain.invoke({"order": "8 boxes at 13"}) == "104"


@pytest.mark.parametrize("kind", ["text", "code"])
@pytest.mark.parametrize(
    "frame",
    [
        "{}",
        "```sql\n{}\n```",
        "```{}```",
        "`{}`",
        "Here is the query:\n\n```SQL\n{}\n```",
        "The query is: ```sql\n{}\n```\n\nIt lists the cities.",
        "```\n{}\n```\n\nQ: And rivers?\n```\nSELECT 2\n```",
    ],
)
def test_code_loses_its_fence(kind, frame):
    assert extract_answer(frame.format("SELECT a FROM city"), kind) == "SELECT a FROM city"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("We need a list.\n\nTry this.\n```sh\nls\n```\nIt prints:\n```\na.txt\n```", "ls"),
        ("Call len(x) like this.\n```\nlen(x)\n```", "len(x)"),
        ("1. Run:\n   ```sh\n   cd a\n   ls\n   ```", "cd a\nls"),
        ("You can use `ls -R`.", "ls -R"),
        ("Here is the command:\nls -R", "ls -R"),
        ("SELECT 1\n```\nDone.", "SELECT 1"),
        ("SELECT a FROM `city`", None),
        ("echo `date`", None),
        ("if a:\n    b()", None),
    ],
)
def test_code(reply, expected):
    assert extract_answer(reply, "code") == (expected or reply)
