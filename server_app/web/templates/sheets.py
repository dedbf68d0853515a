"""The pages of an uploaded sheet."""

from server_app.web.templates.layout import PAGE

_IMPORT = """{% set section = "Cases" %}
{% block title %}Upload a sheet{% endblock %}
{% block main %}
<div class="panel medium">
<h1>Upload a sheet</h1>
<p class="quiet">Each row becomes one case. You will see them before anything is recorded, and a
row that was uploaded before is not recorded twice.</p>
{{ ui.refusal(filled.error) }}
<form method="post" action="/import?form={{ filled.key }}" enctype="multipart/form-data"
class="fields">{{ ui.token() }}
<div><label for="file">{{ "Another file than " ~ given.name if filled.file else "File" }}</label>
<small id="file-help">Excel or CSV, of up to {{ max_sheet // 2**20 }} MiB. It needs a column
<b>Subject</b> with the people's ids, and may have <b>Reference</b>, <b>Received</b> and
<b>Site</b>.</small>
<input id="file" type="file" name="file" accept=".xlsx,.xlsm,.csv,.tsv,.txt"
data-most="{{ max_sheet }}" aria-describedby="file-help"{{ " required" if not filled.file }}>
</div>
{% if not who.client %}
<div><label for="at">Site of the rows that name none</label>
<select id="at" name="at">{{ ui.site_options(federation, "All sites", given.at) }}</select></div>
{% endif %}
<details{{ " open" if given.name }}><summary>If your sheet is laid out differently</summary>
<div class="pair">
{% for key, name in sheet_fields.items() if key not in ("date-order", "encoding") %}
<div><label for="{{ key }}">{{ name }}</label>
<input id="{{ key }}" name="{{ key }}" value="{{ given[key] }}"></div>
{% endfor %}
<div><label for="date-order">{{ sheet_fields["date-order"] }}</label>
<select id="date-order" name="date-order">{{ ui.options([("", "What the other dates show"),
  ("day-first", "1 February"), ("month-first", "January 2")], given["date-order"]) }}</select></div>
<div><label for="encoding">{{ sheet_fields.encoding }}</label>
<select id="encoding" name="encoding">{{ ui.options([("", "UTF-8"),
  ("cp1252", "Windows, Western"), ("cp1250", "Windows, Central European")],
  given.encoding) }}</select></div>
</div>
</details>
<div class="buttons"><button class="primary" name="step" value="preview"
data-busy="Asking the sites…">Preview</button>
<a class="button" href="/requests">Cancel</a></div>
</form>
</div>
{% endblock %}
"""

_IMPORTED = """{% set section = "Cases" %}
{% set heading = "Check the sheet" if result.dry_run else "The sheet has been recorded" %}
{% macro rows(group, name) %}
{% if groups[group] %}
<section class="panel" aria-labelledby="{{ group }}"><h2 id="{{ group }}">{{ name }}</h2>
<table class="rows"><thead><tr><th>Row</th><th>Person's id</th><th>Reference</th><th>Site</th>
<th>Received</th><th>Remarks</th></tr></thead><tbody>
{% for row in groups[group][:max_page] %}
<tr><th scope="row">{% if row.id %}<a href="/requests/{{ row.id }}">Row {{ row.row }}</a>
{% else %}Row {{ row.row }}{% endif %}</th>
<td data-label="Person's id">{{ row.subject }}</td><td data-label="Reference">{{ row.reference }}
</td>
<td data-label="Site">{{ row.get("client") or row.at }}</td>
<td data-label="Received">{{ row.received | day if row.received }}</td>
<td data-label="Remarks"><span>{{ (row.note | plainly)[0] if row.note }}
{% if row.remarks %}<b>{{ row.remarks | join(" ") }}</b> {% endif %}
{{ row | records ~ "." if row.get("found") == "found" }}
{{ "Due by " ~ row.deadline | day ~ "." if row.outcome == "new" }}</span></td></tr>
{% endfor %}
</tbody></table>
{% if groups[group] | length > max_page %}
<p class="more">Only the first {{ max_page | number }} are shown.</p>
{% endif %}
</section>
{% endif %}
{% endmacro %}
{% block title %}{{ heading }}{% endblock %}
{% block main %}
<div class="heading"><h1>{{ heading }}</h1></div>
<ul class="cards">
{% for count, tone, name in ([(groups.new | length, "good", "New, and in order"),
  (groups.noted | length, "warn", "New, to be looked at")] if result.dry_run
  else [(result.new, "good", "Recorded")])
  + [(result.known, "plain", "Recorded before, or repeated"),
  (result.bad, "bad", "Not recorded")] %}
<li><span class="{{ tone if count else 'plain' }}">
<b>{{ count | number }}</b> {{ name }}</span></li>
{% endfor %}
</ul>
<div class="panel">
<p>From {{ filled.fields.name }}:
{% for role, column in result.columns.items() %}
<b>{{ column }}</b> is {{ {"subject": "the person's id", "received": "the date of receipt"}.get(
  role, "the " ~ role) }}{{ "." if loop.last else "," }}
{% endfor %}
{{ "Not used: " ~ result.unused | listing ~ "." if result.unused }}</p>
{% for warning in result.warnings %}{{ ui.refusal(warning, "warn") }}{% endfor %}
{% if unfound and unfound | length == result.new %}
<p class="note bad">None of the new ids was found. Is <b>{{ result.columns.subject }}</b> really the
column of the people's ids, and are the sites right?</p>
{% elif unfound %}
<p class="note warn">Nothing was found for {{ unfound | length | counted("row") }}. Check the id and
the site of each. If you record one as it is, its letter will say that nothing is held.</p>
{% endif %}
{% if result.bad %}
<p class="note warn">Correct the rows that are not recorded, and upload the whole sheet again.</p>
{% endif %}
<form method="post" action="/import/preview?form={{ filled.key }}" class="buttons">
{{ ui.token() }}{{ ui.carried({"shown": result.sheet, "unfound": unfound | join(" ")}) }}
{% if result.dry_run %}
{% if unfound and unfound | length < result.new %}
<button class="primary" name="step" value="found">
Record the other {{ (result.new - unfound | length) | number }}</button>
{% endif %}
{% if result.new or result.dated %}
<button{{ ' class=primary' if not unfound }} name="step" value="confirm">
{{- "Record " ~ "all " * (0 < unfound | length < result.new) ~ result.new | counted("case")
  if result.new else "Correct " ~ result.dated | counted("date") }}</button>
{% endif %}
<a class="button" href="/import?form={{ filled.key }}">Read it differently</a>
{% else %}
<a class="button primary" href="/requests{{ '?sheet=' ~ result.sheet if result.new }}">
Go to the cases</a>
{% endif %}
{% set total = result.rows | length %}
{% for start in range(0, total, max_page) if result.known or not result.dry_run %}
<a class="button" href="/import/letters.zip?form={{ filled.key }}&amp;start={{ start }}">
Save the letters{{ ", part " ~ loop.index if total > max_page }}</a>
{% endfor %}
</form>
{% if result.known or not result.dry_run %}
<p><small>These letters show each person's id, and say how each case stands now. Upload the sheet
again whenever you need them anew.</small></p>
{% endif %}
</div>
{{ rows("bad", "Rows that are not recorded") }}{{ rows("noted", "New cases to be looked at") }}
{{ rows("new", "New cases") }}{{ rows("known", "Rows that add no case") }}
{% endblock %}
"""

TEMPLATES = {"import": PAGE + _IMPORT, "imported": PAGE + _IMPORTED}
