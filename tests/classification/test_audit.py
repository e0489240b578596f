from ensprompt_chains import audit_examples


def test_swapped_labels_are_found(tickets):
    rows = tickets(90)
    assert audit_examples(rows).suspects == []
    for position in (0, 33, 60):
        rows[position] = rows[position] | {"label": "shipping"}

    suspects = audit_examples(rows).suspects

    assert sorted(one.position for one in suspects) == [0, 33, 60]
    assert {(one.label, one.suggested) for one in suspects} == {("shipping", "billing")}
    assert all(one.example == rows[one.position] for one in suspects)


def test_examples_that_nothing_predicts_are_not_suspected(tickets):
    assert len(audit_examples(tickets(90, vague=1)).suspects) <= 1


def test_duplicates_that_disagree_are_listed(tickets, embeddings):
    rows = tickets(30)
    rows += [rows[1], {"text": f" {rows[0]['text'].upper()}", "label": "account"}]

    audit = audit_examples(rows, embeddings=embeddings)

    [conflict] = audit.conflicts
    assert (conflict.positions, conflict.labels) == ((0, 31), ("billing", "account"))
    assert [one.position for one in audit.suspects] == [31]
