"""The page of one case."""

from server_app.web.templates.layout import PAGE

_NOTES = """
{{ ui.job_note(job) }}
{% if case.first_case and case.state != "withdrawn" %}
<p class="note plain">This person has asked before, in case {{ ui.links([case.first_case]) }}.</p>
{% endif %}
{% if case.state == "withdrawn" and case.guarantee %}
<p class="note warn">This case is withdrawn, but another one for the same person stands. The records
have not gone back into the model. {{ ui.links(case.same_person) }}</p>
{% endif %}
{% set others = case.same_reference | reject("in", case.same_person) | list %}
{% if others %}
<p class="note plain">Other cases have the same reference: {{ ui.links(others, false) }}</p>
{% endif %}
{% for r in case.requests if r.mistaken and r.status == "done" and not r.can_be_taken_back %}
<p class="note warn">Before it was corrected, this case removed {{ r.samples | counted("record") }}
under another id or at another site. That can no longer be taken back.</p>
{% endfor %}
{% if case.state != "withdrawn" and case.guarantee %}
{{ ui.note("warn", case.near_matches
  and "Records that stay, with a similar id or the same content: "
  ~ case.near_matches | number ~ ". Remove them too if they are this person's.") }}
{{ ui.note("warn", case.without_subject and "Records that stay, since they name no person: "
  ~ case.without_subject | number ~ ".") }}
{{ ui.note("warn", case.unmatched and "Ids that matched nothing: "
  ~ case.unmatched | number ~ ".") }}
{% for sentence in case.unconfirmed | unconfirmed %}{{ ui.note("warn", sentence) }}{% endfor %}
{% endif %}
{% if case.state == "nothing-held" %}
<p class="note plain">Every site that was asked has confirmed that it holds nothing under this id.
If the id or the site may be wrong, correct the case before you send the letter.</p>
{% endif %}
"""

_NEXT = """
{% if case.step %}
<section class="panel next" aria-labelledby="next"><h2 id="next">Next step</h2>
<p>{{ case.step.what }}</p>
{% if case.step.who != "nobody" %}<p class="quiet">Who: {{ case | whose_step(who) }}</p>{% endif %}
{% if case.step.action in actions %}
{% set label, address = actions[case.step.action] %}
<p><a class="button primary" href="{{ address }}">{{ label }}</a></p>
{% endif %}
{{ ui.engineer([case.error, case.advice, progress if case.state == "waiting"]
  | select | join("\\n")) }}
</section>
{% endif %}
"""

_COURSE = """
{% macro step(state, name, detail="") %}
<li class="{{ state }}"><b>{{ name }}</b><span>{{ detail }}</span></li>
{% endmacro %}
<section class="panel" aria-labelledby="course"><h2 id="course">Course</h2>
<ol class="course">
{{ step("past", "Received", case.received_at | day) }}
{{ step("past", "Recorded", case.opened_at | moment ~ ", by " ~ case.requester) }}
{% if case.state == "nothing-held" %}{{ step("past", "Nothing is held", case.served_at | moment) }}
{% elif case.state in ("withdrawn", "no-match") %}{{ step("ended", case.outcome) }}
{% elif case.state == "answered" %}{{ step("past", "Answered", case.served_at | moment) }}
{% elif case.lookup %}{{ step("now", "The answer", (case | standing)[1]) }}
{% else %}
{% if case.state == "inexact"
  or evidence and (evidence.get("upgraded_from") or {}).get("guarantee") %}
{{ step("past", "A first step, which is no removal", case.served_at | moment) }}
{% endif %}
{% if case.removed_at %}{{ step("past", "Removed from the model", case.removed_at | moment) }}
{% else %}
{{ step("now", "Removal from the model",
  "With other cases, by " ~ case.batch_due | moment if case.batch_due
  else "Needs a retraining" if case.state == "inexact" else (case | standing)[1]) }}
{% endif %}
{% if case.erased_at %}
{{ step("past", "Erased", case.erased_at | moment ~ ". The earlier versions have been deleted.") }}
{% elif case.state == "written-off" %}{{ step("ended", "A site has not confirmed its deletion") }}
{% else %}
{{ step("now" if case.removed_at else "later", "Erasure",
  "Once the earlier versions are deleted. Due by " ~ case.deadline | day ~ ".") }}
{% endif %}
{% endif %}
{% if case.letter == "sent" %}{{ step("past", "Letter sent", case.sent_at | moment) }}
{% elif case.letter %}{{ step("now", "Letter", "The one that was sent is out of date."
  if case.sent_at else "To be sent") }}
{% endif %}
</ol>
</section>
"""

_MODELS = """
{% if case.state == "answered" or (case.models | length > 1 and not case.lookup) %}
<section class="panel" aria-labelledby="models">
<h2 id="models">{{ "The answer" if case.lookup else "Model by model" }}</h2>
<table class="rows"><thead><tr><th>Model</th><th>What it holds</th></tr></thead><tbody>
{% for one in case.models %}
<tr><th scope="row">{{ one.model_name }}</th><td data-label="Holds"><div>
{% if case.lookup %}{% for line in one | answer %}<p>{{ line }}</p>{% endfor %}
{% else %}{{ ui.badge(one | standing) }}
{% if one.retired %}The model is retired.{% elif one.samples is not none %}{{ one | records }}
{% endif %}
{% endif %}
</div></td></tr>
{% endfor %}
</tbody></table>
</section>
{% endif %}
"""

_EVIDENCE = """
{% if evidence and not evidence.get("retired") %}{% set r = evidence %}
<section class="panel" aria-labelledby="evidence"><h2 id="evidence">Evidence</h2>
{% if r.case != case.id %}<p>It comes from case {{ ui.links([r.case]) }}.</p>{% endif %}
{% if case.models | length > 1 %}<p class="quiet">Of the model {{ r.model_name }}</p>{% endif %}
<p>{{ meanings[r.guarantee] }}</p>
<p>{{ ui.badge(r.audit | verdict) }}
{{ "The model has been trained since." if r.audit.get("stale") }}</p>
{% if r.metrics %}
<table class="figures"><caption>The model's {{ r.score }}</caption>
<thead><tr><th>Model</th><th>Forgotten data</th><th>Other data</th></tr></thead>
<tbody>
{% for key, name in [("original", "Before"), ("unlearned", "After"),
  ("retrain", "Trained without it")] if key in r.metrics %}
<tr><th scope="row">{{ name }}</th><td>{{ r.metrics[key].get("fa") | score(r.score) }}</td>
<td>{{ r.metrics[key].get("ra") | score(r.score) }}</td></tr>
{% endfor %}
</tbody></table>
<small>A score over very few records is not shown.</small>
{% endif %}
{{ ui.engineer((["Request " ~ r.id ~ " was served by " ~ r.get("served_by", r.method) ~ ".", r.note,
  r.audit.reason] + r.unconfirmed + r.get("privacy") | privacy
  + ["Model before: " ~ r.model_before, "Model after: " ~ r.model_after]) | select | join("\\n")) }}
</section>
{% endif %}
"""

_HISTORY = """
<section class="panel" aria-labelledby="history"><h2 id="history">Attempts and changes</h2>
<table class="rows"><thead><tr><th>When</th><th>Who</th><th>What</th></tr></thead><tbody>
{% for one in (case.changes + case.requests) | sort_by_time %}
<tr><th scope="row" class="quiet">{{ (one.get("submitted_at") or one.time) | moment }}</th>
<td data-label="Who">{{ one.get("requester") or one.by }}</td>
<td data-label="What"><span>
{% if "change" in one %}{{ one | change }}{% else %}
Attempt for {{ (one | about)[0] | lower }}{{ (one | about)[1:] }}
{{- " at " ~ one.client if one.client }}{{ ", by mistake" if one.mistaken }}
{{ ui.badge(("plain", "Carried out" if one.status == "done" else (one | status)[1])) }}
{% if one.status in ("done", "nothing-held", "undone", "answered") %}
<a href="/requests/{{ one.id }}/receipt">Signed receipt</a>
{% endif %}
{% endif %}
</span></td></tr>
{% endfor %}
</tbody></table>
</section>
"""

_SIDE = """
<section class="panel" aria-labelledby="details"><h2 id="details">Details</h2>
<dl>
<dt>{{ "Asks for access" if case.lookup else "To forget" }}</dt>
<dd>{{ case | about }}{{ ", with near matches" if case.near }}</dd>
<dt>Site</dt><dd>{{ case.client or "All" }}</dd>
{% if case.samples is not none and case.state != "withdrawn" and not case.lookup %}
<dt>Found</dt><dd>{{ case | records }}</dd>
{% endif %}
<dt>Deadline</dt><dd>{{ case.deadline | day }}
{% if case.extension %}<small>Extended: {{ case.extension }}</small>{% endif %}</dd>
{% if case.sheet %}
<dt>From</dt><dd><a href="/requests?sheet={{ case.sheet }}">A sheet</a>,
row {{ case.sheet_row }}</dd>
{% endif %}
<dt>Number</dt><dd><code>{{ case.id }}</code></dd>
</dl>
</section>
<section class="panel" aria-labelledby="letter"><h2 id="letter">The letter</h2>
{{ ui.refusal(filled.error if filled else "") }}
<form method="post" action="/requests/{{ case.id }}/letter" class="stack">{{ ui.token() }}
{% if case.target.startswith("subject:") and who.may_name_people %}
<div><label for="subject">The person's id</label>
<small id="subject-help">If you give it, the letter shows it, so that they can spot a slip.</small>
<input id="subject" name="subject" autocomplete="off" spellcheck="false"
aria-describedby="subject-help" value="{{ filled.fields.get("subject", "") if filled }}"></div>
{% endif %}
<button name="step" value="open"{{ ' class=primary' if case.letter == "to-send" }}>
Open the letter</button>
<button name="step" value="save">Save the letter</button>
{% if "sent" in actions %}<a class="button" href="{{ actions.sent[1] }}">{{ actions.sent[0] }}</a>
{% endif %}
</form>
{% if not letterhead.sender and who.role != "auditor" %}
<p><small>The letter does not have your name yet.
<a href="/letterhead">Give a sender</a></small></p>
{% endif %}
</section>
{% set further = actions | reject("in", ["sent", case.step and case.step.action]) | list %}
{% if further %}
<section class="panel" aria-labelledby="actions"><h2 id="actions">Actions</h2>
<div class="stack">
{% for name in further %}<a class="button" href="{{ actions[name][1] }}">{{ actions[name][0] }}</a>
{% endfor %}
</div>
</section>
{% endif %}
"""

_TOP = """{% set section = "Cases" %}
{% block title %}Case {{ case.reference or case.id }}{% endblock %}
{% block main %}
<p class="back"><a href="/requests">All cases</a></p>
<div id="live">
<div class="heading"><h1>Case {{ case.reference or case.id }}</h1>
<div class="badges"><span id="standing">{{ ui.badge(case | standing) }}</span>
{% if case | time_left %}{{ ui.badge(case | time_left) }}{% endif %}</div></div>
"""

_COLUMNS = f"""<div class="columns case">
<div>{_NEXT}{_MODELS}{_COURSE}</div><div class="side">{_SIDE}</div><div>{_EVIDENCE}{_HISTORY}</div>
</div>
"""

TEMPLATES = {"case": PAGE + _TOP + _NOTES + _COLUMNS + "</div>\n{% endblock %}\n"}
