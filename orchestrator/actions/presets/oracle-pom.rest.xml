<?xml version="1.0" encoding="UTF-8"?>
<!-- Oracle Retail Process Orchestration and Monitoring. There is no <failed>: after ERROR an operator restarts or
     skips the job there, and the same request goes on. -->
<Preset>
  <setting name="schedule" kind="name">the schedule's name.</setting>
  <setting name="cycleName">`Nightly`, `Hourly_Cycle_1` to `_24`, or `Adhoc`.</setting>
  <setting name="flowName" default="${cycleName}">by default the cycle's name.</setting>
  <setting name="processName" default="">for `Adhoc`.</setting>
  <parameter_list into="requestParameters" joined_by=","/>
  <rest>
    <url>${base}/ProcessServices/services/private/executionEngine/schedules/${schedule}/execution</url>
    <parameters>
      <parameter><name>Accept-Version</name><value>16.0</value><in>header</in></parameter>
      <parameter><name>cycleName</name><value>${cycleName}</value></parameter>
      <parameter><name>flowName</name><value>${flowName}</value></parameter>
      <parameter><name>requestType</name><value>External Request</value></parameter>
      <parameter if="processName"><name>processName</name><value>${processName}</value></parameter>
    </parameters>
    <job_id>value</job_id>
    <track every="PT30S">
      <url>${base}/ProcessServices/services/private/executionEngine/schedules/${schedule}/requests/{job_id}</url>
      <succeeded pattern="^\s*COMPLETED\s*$">status</succeeded>
      <progress>status</progress>
    </track>
  </rest>
</Preset>
