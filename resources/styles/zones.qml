<!DOCTYPE qgis PUBLIC "http://mrcc.com/qgis.dtd" "SYSTEM">
<!-- Nearly transparent fills keep the imagery visible, and symbol levels draw changed zones over their neighbours. The stored style has an expression in place of the attribute. -->
<qgis version="3.22.0" styleCategories="Symbology">
  <renderer-v2 type="categorizedSymbol" attr="status" symbollevels="1">
    <categories>
      <category value="unpermitted" label="Changed without a permit" symbol="0" render="true"/>
      <category value="uncertain" label="Changed, permit uncertain" symbol="1" render="true"/>
      <category value="changed" label="Changed" symbol="2" render="true"/>
      <category value="unchanged" label="Unchanged" symbol="3" render="true"/>
      <category value="unknown" label="Not seen" symbol="4" render="true"/>
    </categories>
    <symbols>
      <symbol name="0" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1" pass="1">
          <Option type="Map">
            <Option name="color" type="QString" value="0,0,0,0"/>
            <Option name="outline_color" type="QString" value="20,20,20,255"/>
            <Option name="outline_width" type="QString" value="1.6"/>
            <Option name="outline_style" type="QString" value="solid"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1" pass="5">
          <Option type="Map">
            <Option name="color" type="QString" value="213,94,0,70"/>
            <Option name="outline_color" type="QString" value="213,94,0,255"/>
            <Option name="outline_width" type="QString" value="1.2"/>
            <Option name="outline_style" type="QString" value="solid"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="1" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1" pass="1">
          <Option type="Map">
            <Option name="color" type="QString" value="0,0,0,0"/>
            <Option name="outline_color" type="QString" value="20,20,20,255"/>
            <Option name="outline_width" type="QString" value="1.2"/>
            <Option name="outline_style" type="QString" value="solid"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1" pass="4">
          <Option type="Map">
            <Option name="color" type="QString" value="204,121,167,45"/>
            <Option name="outline_color" type="QString" value="204,121,167,255"/>
            <Option name="outline_width" type="QString" value="0.8"/>
            <Option name="outline_style" type="QString" value="solid"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="2" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1" pass="1">
          <Option type="Map">
            <Option name="color" type="QString" value="0,0,0,0"/>
            <Option name="outline_color" type="QString" value="20,20,20,255"/>
            <Option name="outline_width" type="QString" value="1.0"/>
            <Option name="outline_style" type="QString" value="solid"/>
          </Option>
        </layer>
        <layer class="SimpleFill" enabled="1" pass="3">
          <Option type="Map">
            <Option name="color" type="QString" value="240,228,66,30"/>
            <Option name="outline_color" type="QString" value="240,228,66,255"/>
            <Option name="outline_width" type="QString" value="0.6"/>
            <Option name="outline_style" type="QString" value="solid"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="3" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="0,0,0,0"/>
            <Option name="outline_color" type="QString" value="235,235,235,150"/>
            <Option name="outline_width" type="QString" value="0.15"/>
            <Option name="outline_style" type="QString" value="solid"/>
          </Option>
        </layer>
      </symbol>
      <symbol name="4" type="fill" alpha="1">
        <layer class="SimpleFill" enabled="1">
          <Option type="Map">
            <Option name="color" type="QString" value="0,0,0,0"/>
            <Option name="outline_color" type="QString" value="160,160,160,200"/>
            <Option name="outline_width" type="QString" value="0.2"/>
            <Option name="outline_style" type="QString" value="dot"/>
          </Option>
        </layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <layerGeometryType>2</layerGeometryType>
</qgis>
