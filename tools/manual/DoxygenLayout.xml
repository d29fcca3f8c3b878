<!-- A header's page starts with its remarks. -->
<doxygenlayout version="1.0">
  <navindex>
    <tab type="mainpage" visible="no"/>
    <tab type="user" url="../../index.html" title="Manual"/>
    <tab type="user" url="../index.html" title="Headers"/>
    <tab type="namespacelist" title="Namespaces"/>
    <tab type="classlist" title="Classes"/>
  </navindex>
  <group>
    <detaileddescription title="Overview"/>
    <memberdecl>
      <classes/><concepts/><typedefs/><enums/><functions/><variables/>
    </memberdecl>
    <memberdef>
      <typedefs/><enums/><functions/><variables/>
    </memberdef>
  </group>
</doxygenlayout>
