<!DOCTYPE qgis PUBLIC "http://mrcc.com/qgis.dtd" "SYSTEM">
<!-- A dark casing sets each outline off from any roof or tint, and nearly transparent fills keep the roofs visible.
     HIMEC fills in the colours from colors.json. A GeoPackage stores this style with the model's classes in place of all but the last category. -->
<qgis version="3.22.0" styleCategories="Symbology|Labeling|Fields|LayerConfiguration|Temporal" labelsEnabled="1">
  <renderer-v2 type="categorizedSymbol" attr="if('rejected' IN (attribute($currentfeature, 'review'), attribute($currentfeature, 'tile_review')), 'rejected', coalesce(change, 'appeared'))">
    <categories>
      <category value="appeared" label="Built" symbol="0" render="true"/>
      <category value="removed" label="Removed" symbol="1" render="true"/>
      <category value="" label="Other" symbol="2" render="true"/>
      <category value="rejected" label="Rejected in review" symbol="rejected" render="true"/>
    </categories>
    <symbols>
      <symbol name="0" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${casing},255"/>
            <Option name="outline_width" type="QString" value="0.95"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${built},12"/>
            <Option name="outline_color" type="QString" value="${built},255"/>
            <Option name="outline_width" type="QString" value="0.5"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="1" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${casing},255"/>
            <Option name="outline_width" type="QString" value="0.95"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${removed},12"/>
            <Option name="outline_color" type="QString" value="${removed},255"/>
            <Option name="outline_width" type="QString" value="0.5"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="2" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${casing},255"/>
            <Option name="outline_width" type="QString" value="0.95"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="${replaced},12"/>
            <Option name="outline_color" type="QString" value="${replaced},255"/>
            <Option name="outline_width" type="QString" value="0.5"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="rejected" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${casing},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="style" type="QString" value="no"/>
            <Option name="outline_color" type="QString" value="${rejected},255"/>
            <Option name="outline_width" type="QString" value="0.35"/>
            <Option name="outline_style" type="QString" value="dot"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <labeling type="simple">
    <settings>
      <text-style fieldName="change"/>
      <rendering drawLabels="0" obstacle="1" obstacleFactor="2" obstacleType="2"/>
    </settings>
  </labeling>
  <aliases>
    <alias field="change" name="Change"/>
    <alias field="area_m2" name="Area (m²)"/>
    <alias field="confidence" name="Confidence"/>
    <alias field="tile_id" name="Tile"/>
    <alias field="review" name="Review"/>
    <alias field="tile_review" name="Review of its tile"/>
    <alias field="date_from" name="From"/>
    <alias field="date_to" name="To"/>
    <alias field="revision" name="Since the last run"/>
  </aliases>
  <previewExpression>change</previewExpression>
  <temporal enabled="${is_series}" mode="2" startField="date_from" endField="date_to" limitMode="0" accumulate="0"/>
  <layerGeometryType>2</layerGeometryType>
</qgis>
