{% extends "layer.qml" %}
{% block renderer %}
  {# Outlines only, so that the roof stays in view while it is judged. #}
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="first" label="review first (1 to 25)" symbol="0" filter="&quot;{{ column.checked }}&quot; IS NULL AND &quot;{{ column.review }}&quot; &lt;= 25"/>
      <rule key="next" label="review next (26 to 100)" symbol="1" filter="&quot;{{ column.checked }}&quot; IS NULL AND &quot;{{ column.review }}&quot; &gt; 25 AND &quot;{{ column.review }}&quot; &lt;= 100"/>
      <rule key="checked" label="checked" symbol="2" filter="&quot;{{ column.checked }}&quot; IS NOT NULL"/>
      <rule key="rest" label="the rest" symbol="3" filter="ELSE"/>
    </rules>
    <symbols>
{{ fill(0, none, 1, "#d55e00", 1.4) }}
{{ fill(1, none, 1, "#f0e442", 0.8) }}
{{ fill(2, none, 1, "#56b4e9", 0.5) }}
{{ fill(3, none, 0.6, "#ffffff", 0.15) }}
    </symbols>
  </renderer-v2>
{% endblock %}
