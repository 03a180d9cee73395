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
      <parameter>
        <name>client-accept-language</name><value>en-US</value>
        <in>soap_header</in><namespace>http://xml.spss.com/ws/headers</namespace>
      </parameter>
    </parameters>
    <job_id>(//executionID | //@executionID)[1]</job_id>
    <track>
      <operation>getExecutionDetails</operation>
      <parameters><parameter><name>executionID</name><value>job_id</value><type>context</type></parameter></parameters>
      <succeeded>
        normalize-space(//executionState | //@executionState) = 'ENDED'
        and contains(' true 1 ', concat(' ', normalize-space(//executionSuccess | //@executionSuccess), ' '))
      </succeeded>
      <failed>
        contains(' ENDED CANCELED ERROR ', concat(' ', normalize-space(//executionState | //@executionState), ' '))
      </failed>
      <progress>normalize-space(//executionState | //@executionState)</progress>
    </track>
    <cancel>
      <operation>cancelExecution</operation>
      <parameters><parameter><name>executionID</name><value>job_id</value><type>context</type></parameter></parameters>
    </cancel>
  </webservice>
</Preset>
