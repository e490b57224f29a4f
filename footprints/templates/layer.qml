{# The fill is faint and the outline is not, so that both the roof and its class show. #}
{% macro fill(name, colour, opacity=1, outline=colour, width=0.45, fill_alpha="47") %}
      <symbol type="fill" name="{{ name }}" alpha="{{ opacity }}">
        <layer class="SimpleFill">
          <Option type="Map">
            <Option name="color" type="QString" value="{{ '#' ~ fill_alpha ~ colour[1:] if colour else outline }}"/>
            <Option name="style" type="QString" value="{{ 'solid' if colour else 'no' }}"/>
            <Option name="outline_color" type="QString" value="{{ outline }}"/>
            <Option name="outline_width" type="QString" value="{{ width }}"/>
          </Option>
        </layer>
      </symbol>
{% endmacro %}
<!DOCTYPE qgis PUBLIC 'http://mrcc.com/qgis.dtd' 'SYSTEM'>
<qgis version="3.22" styleCategories="Symbology|Fields|Forms|MapTips|AttributeTable">
{% block renderer scoped %}{% endblock %}
{% block fields %}
  <fieldConfiguration>
    {% for checked, choices in dropdowns.items() %}
    <field name="{{ checked }}">
      <editWidget type="ValueMap">
        <config>
          <Option type="Map">
            <Option name="map" type="List">
              {# QGIS's own spelling of NULL #}
              <Option type="Map"><Option name="(not checked)" type="QString" value="{2839923C-8B7D-419E-B84B-CA2FE9B80EC7}"/></Option>
              {% for name in choices %}
              <Option type="Map"><Option name="{{ name }}" type="QString" value="{{ name }}"/></Option>
              {% endfor %}
            </Option>
          </Option>
        </config>
      </editWidget>
    </field>
    {% endfor %}
  </fieldConfiguration>
  <editable>
    {% for checked in dropdowns %}
    <field name="{{ checked }}" editable="1"/>
    {% endfor %}
    {% for name in read_only %}
    <field name="{{ name }}" editable="0"/>
    {% endfor %}
  </editable>
  <attributetableconfig sortExpression="coalesce(&quot;{{ column.review }}&quot;, 1e12)" sortOrder="0">
    <columns>
      {% for name in table_columns %}
      <column type="field" name="{{ name }}" width="-1" hidden="0"/>
      {% endfor %}
    </columns>
  </attributetableconfig>
  <mapTip>{{ map_tip }}</mapTip>
{% endblock %}
  <layerGeometryType>2</layerGeometryType>
</qgis>
