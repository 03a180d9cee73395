<?xml version="1.0" encoding="UTF-8"?>
<!-- A plain name in a path matches an element or an attribute, so this also fits a server's own WSDL. -->
<Preset selected_by="jobLocationURI">
  <setting name="jobLocationURI">the job's place in the repository. It selects the preset by itself.</setting>
  <setting name="notificationEnabled" kind="truth" default="false">whether SPSS sends the job's notifications.</setting>
  <parameter_list into="jobOptions/jobParameterValue" name_field="name" value_field="value"/>
  <webservice>
    <wsdl>bundled:spss.wsdl</wsdl>
    <operation>submitJobWithOptions</operation>
    <parameters>
      <parameter><name>jobLocationURI</name><value>${jobLocationURI}</value></parameter>
      <parameter><name>jobOptions/notificationEnabled</name><value>${notificationEnabled}</value></parameter>
    </parameters>
    <job_id>//executionID | //@executionID</job_id>
  </webservice>
</Preset>
