<!DOCTYPE qgis PUBLIC "http://mrcc.com/qgis.dtd" "SYSTEM">
<!-- HIMEC fills in the colours from colors.json. Labels avoid the footprints, which are obstacles.
     The rows of a series lie on top of each other, so their labels have captions only under temporal control.
     attribute() gives null for the review's fields until the layer has them. -->
<qgis version="3.22.0" styleCategories="Symbology|Labeling|Fields|AttributeTable|MapTips|LayerConfiguration|Temporal" labelsEnabled="1">
  <renderer-v2 type="categorizedSymbol" attr="CASE WHEN attribute($currentfeature, 'reviewed_kind') != 'none' THEN attribute($currentfeature, 'reviewed_kind') WHEN attribute($currentfeature, 'review') = 'corrected' AND 'none' IN (kind, attribute($currentfeature, 'reviewed_kind')) THEN 'added' WHEN attribute($currentfeature, 'review') = 'rejected' OR attribute($currentfeature, 'reviewed_kind') = 'none' THEN 'rejected' WHEN status = 'ok' THEN kind ELSE status END">
    <categories>
      <category value="built" label="Built" symbol="0" render="true"/>
      <category value="removed" label="Removed" symbol="1" render="true"/>
      <category value="replaced" label="Replaced" symbol="2" render="true"/>
      <category value="road" label="Road" symbol="3" render="true"/>
      <category value="land_cover" label="Land cover" symbol="4" render="true"/>
      <category value="added" label="Added in review" symbol="5" render="true"/>
      <category value="rejected" label="Rejected in review" symbol="6" render="true"/>
      <category value="none" label="Unchanged" symbol="7" render="true"/>
      <category value="obscured" label="Obscured by cloud or smoke" symbol="10" render="true"/>
      <category value="misaligned" label="Dates do not align" symbol="11" render="true"/>
      <category value="no_data" label="No data" symbol="8" render="true"/>
      <category value="unreadable" label="Unreadable" symbol="9" render="true"/>
    </categories>
    <symbols>
      <symbol name="0" type="fill" alpha="1">
        <data_defined_properties>
          <Option type="Map">
            <Option name="properties" type="Map">
              <Option name="alpha" type="Map">
                <Option name="active" type="bool" value="true"/>
                <Option name="type" type="int" value="3"/>
                <Option name="expression" type="QString" value="scale_linear(p_change, 0.5, 1, 45, 100)"/>
              </Option>
            </Option>
            <Option name="type" type="QString" value="collection"/>
          </Option>
        </data_defined_properties>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${built},22"/>
            <Option name="outline_color" type="QString" value="${built},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="1" type="fill" alpha="1">
        <data_defined_properties>
          <Option type="Map">
            <Option name="properties" type="Map">
              <Option name="alpha" type="Map">
                <Option name="active" type="bool" value="true"/>
                <Option name="type" type="int" value="3"/>
                <Option name="expression" type="QString" value="scale_linear(p_change, 0.5, 1, 45, 100)"/>
              </Option>
            </Option>
            <Option name="type" type="QString" value="collection"/>
          </Option>
        </data_defined_properties>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${removed},22"/>
            <Option name="outline_color" type="QString" value="${removed},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="2" type="fill" alpha="1">
        <data_defined_properties>
          <Option type="Map">
            <Option name="properties" type="Map">
              <Option name="alpha" type="Map">
                <Option name="active" type="bool" value="true"/>
                <Option name="type" type="int" value="3"/>
                <Option name="expression" type="QString" value="scale_linear(p_change, 0.5, 1, 45, 100)"/>
              </Option>
            </Option>
            <Option name="type" type="QString" value="collection"/>
          </Option>
        </data_defined_properties>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${replaced},22"/>
            <Option name="outline_color" type="QString" value="${replaced},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="3" type="fill" alpha="1">
        <data_defined_properties>
          <Option type="Map">
            <Option name="properties" type="Map">
              <Option name="alpha" type="Map">
                <Option name="active" type="bool" value="true"/>
                <Option name="type" type="int" value="3"/>
                <Option name="expression" type="QString" value="scale_linear(p_change, 0.5, 1, 45, 100)"/>
              </Option>
            </Option>
            <Option name="type" type="QString" value="collection"/>
          </Option>
        </data_defined_properties>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${road},22"/>
            <Option name="outline_color" type="QString" value="${road},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="4" type="fill" alpha="1">
        <data_defined_properties>
          <Option type="Map">
            <Option name="properties" type="Map">
              <Option name="alpha" type="Map">
                <Option name="active" type="bool" value="true"/>
                <Option name="type" type="int" value="3"/>
                <Option name="expression" type="QString" value="scale_linear(p_change, 0.5, 1, 45, 100)"/>
              </Option>
            </Option>
            <Option name="type" type="QString" value="collection"/>
          </Option>
        </data_defined_properties>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${land_cover},22"/>
            <Option name="outline_color" type="QString" value="${land_cover},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="5" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${added},22"/>
            <Option name="outline_color" type="QString" value="${added},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="6" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${rejected},255"/>
            <Option name="outline_width" type="QString" value="0.4"/>
            <Option name="outline_style" type="QString" value="dash"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="7" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="color" type="QString" value="160,160,160,255"/>
            <Option name="outline_color" type="QString" value="160,160,160,255"/>
            <Option name="outline_width" type="QString" value="0.1"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="8" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="b_diagonal"/>
            <Option name="color" type="QString" value="130,130,130,255"/>
            <Option name="outline_color" type="QString" value="130,130,130,255"/>
            <Option name="outline_width" type="QString" value="0.1"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="9" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="diagonal_x"/>
            <Option name="color" type="QString" value="${added},255"/>
            <Option name="outline_color" type="QString" value="${added},255"/>
            <Option name="outline_width" type="QString" value="0.1"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="10" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="dense6"/>
            <Option name="color" type="QString" value="${obscured},255"/>
            <Option name="outline_color" type="QString" value="${obscured},255"/>
            <Option name="outline_width" type="QString" value="0.2"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="11" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="f_diagonal"/>
            <Option name="color" type="QString" value="${obscured},255"/>
            <Option name="outline_color" type="QString" value="${obscured},255"/>
            <Option name="outline_width" type="QString" value="0.2"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <labeling type="simple">
    <settings>
      <text-style isExpression="1" fontSize="9" fontWeight="75" forcedBold="1" fontSizeUnit="Point" textColor="255,255,255,255" textOpacity="1" multilineHeight="1"
        fieldName="with_variable('caption', CASE WHEN attribute($currentfeature, 'review') = 'corrected' THEN coalesce(attribute($currentfeature, 'reviewed_caption'), attribute($currentfeature, 'correction')) WHEN attribute($currentfeature, 'reviewed_kind') != 'none' THEN attribute($currentfeature, 'reviewed_caption') WHEN attribute($currentfeature, 'reviewed_kind') IS NULL AND attribute($currentfeature, 'review') IS NOT 'rejected' AND kind != 'none' THEN caption END, with_variable('dates', format_date(attribute($currentfeature, 'date_from'), 'yyyy-MM-dd') || ' to ' || format_date(attribute($currentfeature, 'date_to'), 'yyyy-MM-dd'), CASE WHEN @dates IS NULL OR @caption IS NULL THEN @caption WHEN @map_start_time IS NULL THEN @dates ELSE @caption || '\n' || @dates END))">
        <text-buffer bufferDraw="1" bufferSize="0.7" bufferSizeUnits="MM" bufferColor="${casing},255" bufferOpacity="1" bufferJoinStyle="128"/>
      </text-style>
      <text-format autoWrapLength="24" useMaxLineLengthForAutoWrap="1" multilineAlign="1"/>
      <placement placement="4" fitInPolygonOnly="0" priority="3"/>
      <rendering drawLabels="1" scaleVisibility="1" scaleMin="0" scaleMax="4000" obstacle="0"/>
    </settings>
  </labeling>
  <aliases>
    <alias field="tile_id" name="Tile"/>
    <alias field="row" name="Row"/>
    <alias field="col" name="Column"/>
    <alias field="status" name="Status"/>
    <alias field="caption" name="Caption"/>
    <alias field="changed" name="Changed"/>
    <alias field="p_change" name="Probability of change"/>
    <alias field="kind" name="Kind"/>
    <alias field="appeared" name="Buildings built"/>
    <alias field="removed" name="Buildings removed"/>
    <alias field="area_m2" name="Their area (m²)"/>
    <alias field="coverage" name="Share with clear data"/>
    <alias field="cloud" name="Share under cloud or smoke"/>
    <alias field="position" name="Position of the change"/>
    <alias field="size" name="Size of the change"/>
    <alias field="changed_fraction" name="Share changed"/>
    <alias field="changed_fr" name="Share changed"/>
    <alias field="offset_x" name="Offset right (pixels)"/>
    <alias field="offset_y" name="Offset down (pixels)"/>
    <alias field="was" name="Was"/>
    <alias field="now" name="Now"/>
    <alias field="pair" name="Pair"/>
    <alias field="review" name="Review"/>
    <alias field="correction" name="Corrected caption"/>
    <alias field="has_change" name="Changed, as corrected"/>
    <alias field="reviewed_caption" name="Caption after review"/>
    <alias field="reviewed_kind" name="Kind after review"/>
    <alias field="reviewed_appeared" name="Built after review"/>
    <alias field="reviewed_removed" name="Removed after review"/>
    <alias field="reviewed_area_m2" name="Area after review (m²)"/>
    <alias field="date_from" name="From"/>
    <alias field="date_to" name="To"/>
    <alias field="revision" name="Since the last run"/>
  </aliases>
  <attributetableconfig>
    <columns>
      <column type="field" name="signature" hidden="1" width="-1"/>
    </columns>
  </attributetableconfig>
  <previewExpression>coalesce(attribute($currentfeature, 'reviewed_caption'), if(attribute($currentfeature, 'review') = 'corrected', attribute($currentfeature, 'correction'), caption), status)</previewExpression>
  <mapTip enabled="1">[% replace(coalesce(attribute($currentfeature, 'reviewed_caption'), if(attribute($currentfeature, 'review') = 'corrected', attribute($currentfeature, 'correction'), caption), status) || coalesce(' ' || format_date(attribute($currentfeature, 'date_from'), 'yyyy-MM-dd') || ' to ' || format_date(attribute($currentfeature, 'date_to'), 'yyyy-MM-dd'), '') || coalesce(' (' || attribute($currentfeature, 'review') || ')', ''), array('&amp;', '&lt;'), array('&amp;amp;', '&amp;lt;')) %]</mapTip>
  <temporal enabled="${is_series}" mode="2" startField="date_from" endField="date_to" limitMode="0" accumulate="0"/>
  <layerGeometryType>2</layerGeometryType>
</qgis>
