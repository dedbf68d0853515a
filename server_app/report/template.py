"""The report's Jinja template. It is a module because a Flower bundle drops HTML files."""

TEMPLATE = """\
{% set strengths = {
  "exact": ("good", "Removed exactly"),
  "approximate": ("warn", "Lessened, not erased"),
  "reversible": ("warn", "Suppressed, not erased")} %}
{% set verdicts = {
  "exact": ("good", "Identical to a model that never had it"),
  "not-detected": ("good", "No trace found"),
  "detected": ("bad", "Traces found"),
  "over-forgotten": ("bad", "The model was harmed"),
  "inconclusive": ("plain", "The tests cannot tell")} %}
{% set models = {"original": "Original", "unlearned": "Unlearned", "retrain": "Retrained"} %}
{% macro badge(pair) %}<span class="badge {{ pair[0] }}">{{ pair[1] }}</span>{% endmacro %}
{% macro number(value, form="%.1f") %}
{{- "-" if value is none else form | format(value) -}}
{% endmacro %}
{% macro plot(title, address) %}
<figure><figcaption>{{ title }}</figcaption><img alt="{{ title }}" src="{{ address }}"></figure>
{% endmacro %}
{% macro cost(name, own, other, unit=1, form="%.1f") %}
<tr><th>{{ name }}</th><td>{{ number(own / unit, form) }}</td>
{% if other is not none %}<td>{{ number(other / unit, form) }}</td>
<td>{{ number(100 * own / other if other else none, "%.0f%%") }}</td>{% endif %}</tr>
{% endmacro %}
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Report on requests to forget</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; background: #fff;
  max-width: 1120px; margin: 1.5rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { margin: 0; font-size: 1.6rem }
h2 { margin: 2rem 0 .4rem; padding-top: 1rem; border-top: 2px solid #d8dde3; font-size: 1.2rem }
small, .quiet { color: #57606a }
.cards, .side { display: flex; flex-wrap: wrap; gap: .7rem; margin: 1rem 0 }
.side { gap: .5rem 2.5rem; align-items: start }
.card { flex: 1 1 5.5rem; padding: .6rem .9rem; border-radius: 8px }
.card b { display: block; font-size: 1.7rem; line-height: 1.2 }
.badge { display: inline-block; padding: .05rem .5rem; border-radius: 5px }
.plain { background: #eef1f4 } .good { background: #d8f3dc }
.warn { background: #fff0c2 } .bad { background: #ffd8d3 }
.wide { overflow-x: auto } .wide table { width: 100% }
table { border-collapse: collapse } caption, figcaption { text-align: left; font-weight: 600 }
th, td { padding: .3rem .9rem .3rem 0; border-bottom: 1px solid #e4e8ec; text-align: left;
  vertical-align: top; max-width: 24rem }
tbody th { font-weight: 400 } .figures td, .figures thead th + th { text-align: right }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(330px, 1fr)); gap: 1rem;
  margin-top: 1rem }
.curves { display: flex; flex-wrap: wrap; gap: 1rem } .curves figure { width: 17rem }
#evaluation table { margin: 1.2rem 0 }
figure { margin: 0 } img { width: 100% }
</style>
</head>
<body>
<h1>Report on requests to forget{{ " at " ~ client if client }}</h1>
<div class="quiet">As of {{ written | replace("T", " ") | replace("Z", " UTC") }}</div>
{% if summary.get("catching_up") %}
<p class="card bad">The server was restored from a backup. Its model holds forgotten data until it
has been retrained.</p>
{% endif %}
<div class="cards">
{% for name, kind, words in [
  ("exact", "good", "removed exactly"), ("erased", "good", "of those, erased everywhere"),
  ("weaker", "warn", "reduced, but not erased"),
  ("detected", "bad", "still found by a test"), ("open", "warn", "not yet served"),
  ("nothing-held", "plain", "found nothing held"),
  ("failed", "bad", "failed"), ("overdue", "bad", "not erased by their deadline")] %}
<div class="card {{ kind if counts[name] else 'plain' }}" id="count-{{ name }}">
<b>{{ counts[name] }}</b>{{ words }}</div>
{% endfor %}
</div>
{% if listed %}
<div class="wide"><table id="requests">
<thead><tr><th>Request</th><th>To forget</th><th>What was done</th><th>Evidence</th>
<th>Earlier copies</th></tr></thead>
{% for r in listed %}
<tr>
<td>{% if r.id in detailed_ids %}<a href="#r{{ r.id }}">{{ r.id }}</a>
{% else %}{{ r.id }}{% endif %}
{% if r.reference %}<br>{{ r.reference }}{% endif %}
<br><small>{{ r.received_at[:10] }}, by {{ r.requester }}</small></td>
<td>{{ r.target }}
{% if r.client and not r.target.startswith("client:") %} at {{ r.client }}{% endif %}
{% if r.samples is not none %}<br><small>{{ r.samples }} samples</small>{% endif %}</td>
{% if r.status == "done" %}
{% set idle = r.guarantee == "exact" and not removed_rows(r) %}
<td>{{ badge(("good", "Not in the model") if idle else strengths[r.guarantee]) }}
{% if r.fallback == "pending" %}<br><small>An exact retraining will follow.</small>{% endif %}
{% if r.error or r.note %}<br><small>{{ r.error or r.note }}</small>{% endif %}</td>
{% set proven = r.audit.get("by_construction") %}
<td>{{ badge(("good", "Exact by construction") if proven else verdicts[r.audit.verdict]) }}
{% if proven %}<br><small>No retraining was compared.</small>{% endif %}
{% for sentence in r.unconfirmed %}<br><small>{{ sentence }}</small>{% endfor %}
{% if r.audit.get("stale") %}<br><small>The model has been trained since.</small>{% endif %}</td>
<td>{% if r.purged_at %}Deleted on {{ r.purged_at[:10] }}
{%- if r.purge_pending %}, except at {{ r.purge_pending | join(", ") }}{% endif %}
{% if r.guarantee == "exact" and not r.erased and not r.purge_pending %}
<br><small>Some may remain.</small>{% endif %}
{% else %}Kept{% if r.undo_until %} until {{ r.undo_until[:10] }}{% endif %}
{{- "" if is_final(r) else ", for undo" }}{% endif %}
{% elif r.nothing_held %}
<td colspan="2">{{ badge(("plain", "Nothing is held")) }}
<small>Every site in scope has confirmed that.</small></td><td>
{% else %}
<td colspan="2">{{ badge(("bad" if r.status == "failed" else "plain", r.status | capitalize)) }}
<small>{{ r.error or "" }}</small></td><td>
{% endif %}
{% if r.erasure_overdue %}<br>{{ badge(("bad", "Due on " ~ r.deadline[:10])) }}{% endif %}</td>
</tr>
{% endfor %}
</table></div>
{% if summary.get("total", 0) > listed | length %}
<p>{{ summary.total - listed | length }} earlier requests are not listed.</p>
{% endif %}
{% else %}
<p>Nothing has been asked to be forgotten.</p>
{% endif %}
<p class="quiet">Only an exact removal means that the model no longer depends on the data, which is
erased once the earlier copies are deleted too. A test can find a
trace, but cannot prove that there is none. Nothing here recalls copies of a model that were taken
earlier, and the clients' own files are theirs to delete.</p>

{% for r, plots in detailed %}
{% set retrain = r.metrics.get("retrain") %}
<section id="r{{ r.id }}">
<h2>Request {{ r.id }}: {{ r.target }}, by {{ r.method }}</h2>
<p><b>Guarantee: {{ r.guarantee }}.</b> {{ meanings[r.guarantee] }}<br>
{% if not r.audit.get("by_construction") %}<b>Verdict: {{ r.audit.verdict }}.</b> {% endif %}
{{ r.audit.reason }}
{% if r.get("upgraded_from") %}
<br><b>It was retrained exactly after {{ r.method }}.</b> {{ r.upgraded_from.reason }}
{% endif %}</p>
<div class="side">
<table class="figures"><caption>
{{- r.score[0] | upper ~ r.score[1:] }}, {{ "%" if in_percent else "lower where it knows more" }}
</caption>
<thead><tr><th></th>{% for m in models if m in r.metrics %}<th>{{ models[m] }}</th>{% endfor %}</tr>
</thead>
{% for score, name in [("fa", "Forgotten data"), ("ra", "Retained data"), ("ta", "All test data"),
  ("asr", "Planted attack's success"), ("secret_rank", "Planted secret's rank")]
  if score in r.metrics.original %}
<tr><th>{{ name }}</th>
{% for m in models if m in r.metrics %}
<td>{{ number(r.metrics[m].get(score), "%d" if score == "secret_rank" else "%.1f") }}</td>
{% endfor %}
</tr>
{% endfor %}
</table>
<table class="figures"><caption>Cost</caption>
<thead><tr><th></th><th>{{ r.method }}</th>
{% if retrain %}<th>Retraining</th><th>Share</th>{% endif %}</tr></thead>
{{ cost("Rounds", r.rounds, retrain.rounds if retrain else none, 1, "%.0f") }}
{{ cost("Seconds", r.seconds, retrain.seconds if retrain else none) }}
{{ cost("MiB sent", r.bytes_up + r.bytes_down,
  retrain.bytes_up + retrain.bytes_down if retrain else none, 2 ** 20, "%.2f") }}
{{ cost("GFLOP", r.flops, retrain.flops if retrain else none, 10 ** 9, "%.2f") }}
</table>
</div>
{% if r.audit.get("tests") %}
<div class="wide"><table>
<caption>Tests, with a {{ number(100 * r.audit.false_alarm, "%g") }}% chance of a false alarm in all
</caption>
<thead><tr><th>Test</th><th>Outcome</th>{% for m in models %}<th>{{ models[m] }}</th>{% endfor %}
<th>Retrained again</th><th>95% interval</th><th>Rows</th></tr></thead>
{% for t in r.audit.tests %}
{% set form = "%.3f" if "fpr" in t else "%d" if "bits" in t else "%.1f" %}
<tr><th>{{ t.test }}{{ " (AUC)" if "fpr" in t }}{{ " (rank)" if "bits" in t }}</th>
<td>{{ t.outcome }}</td>
{% if "found" in t %}<td colspan="5">Comparing the models {{ t.words }}.</td>{% else %}
{% for m in ["original", "unlearned", "retrain", "second_retrain"] %}
<td>{{ number(t.get(m), form) }}</td>
{% endfor %}
<td>{% if "interval" in t %}{{ "gap of " if "gap" in t }}{{ number(t.interval[0], form) }} to
{{ number(t.interval[1], form) }}{% else %}-{% endif %}</td>{% endif %}<td>{{ t.rows }}</td></tr>
{% endfor %}
</table></div>
{% endif %}
<div class="plots">{% for one in plots %}{{ plot(one.title, one.address) }}{% endfor %}</div>
</section>
{% endfor %}

{% if summary.training %}
<h2>The federation</h2>
<p>{{ "The" if client else summary.clients | length }} clients trained {{ settings.model }} for
{{ summary.training.rounds }} round{{ "s" if summary.training.rounds != 1 }}, with the method
{{ summary.method }}. Its {{ summary.score }}
was then {{ number(summary.training.ta, "%.1f%%" if in_percent else "%.1f") }}.<br>
<small>Model: {{ summary.model }}<br>
Head of the receipts: {{ summary.receipt_head or "none" }}</small>
</p>
{% if training_plot %}
<div class="plots">{{ plot("Training: score by round, on a sample", training_plot) }}</div>
{% endif %}
{% endif %}
{% if evaluation %}<h2>How well the model predicts</h2>
<div id="evaluation">{{ evaluation }}</div>{% endif %}
</body>
</html>
"""
