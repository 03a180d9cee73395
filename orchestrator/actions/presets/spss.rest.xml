<?xml version="1.0" encoding="UTF-8"?>
<!-- IBM SPSS Collaboration and Deployment Services 8.3 and later. -->
<Preset selected_by="jobLocationURI">
  <setting name="jobLocationURI">the job's place in the repository. It selects the preset by itself.</setting>
  <setting name="notificationEnabled" kind="truth" default="false">whether SPSS sends the job's notifications.</setting>
  <parameter_list into="jobOptions/jobParameterValue" name_field="Name" value_field="Value"/>
  <rest>
    <url>${base}/process/rest/job/submitJobWithOptions</url>
    <parameters>
      <parameter><name>jobLocationURI</name><value>${jobLocationURI}</value></parameter>
      <parameter><name>jobOptions/setNotificationEnabled</name><value>${notificationEnabled}</value></parameter>
    </parameters>
    <job_id from="text" pattern="execution ID is\s+([^\s&quot;]*[^\s&quot;.])"/>
    <track>
      <url>${base}/process/rest/job/getExecutionDetails?executionID={job_id}</url>
      <succeeded>executionState == 'ENDED' &amp;&amp; to_string(executionSuccess) == 'true'</succeeded>
      <failed>contains(['ENDED', 'CANCELED', 'ERROR'], executionState)</failed>
      <progress>executionState</progress>
    </track>
  </rest>
</Preset>
